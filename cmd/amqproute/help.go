package main

import (
	"strings"

	"github.com/urfave/cli/v3"
)

const helpTemplate = `{{.FullName}}: {{.Usage}}

Usage:
  {{.FullName}}{{if .VisibleCommands}} COMMAND{{end}} [flags]{{with .ArgsUsage}} {{.}}{{end}}
{{with .Description}}
{{.}}
{{end}}{{with .VisibleCommands}}
Commands:
{{range .}}  {{.Name}}{{"\t"}}{{.Usage}}
{{end}}{{end}}{{with .Metadata.examples}}
Examples:
{{range .}}  {{.}}
{{end}}{{end}}{{with .VisibleFlags}}
Flags:
{{range .}}  {{.}}
{{end}}{{end}}{{with .VisiblePersistentFlags}}
Shared flags:
{{range .}}  {{.}}
{{end}}{{end}}`

// setUpHelp gives every command the same layout of help.
func setUpHelp() {
	cli.RootCommandHelpTemplate = helpTemplate
	cli.CommandHelpTemplate = helpTemplate
	cli.SubcommandHelpTemplate = helpTemplate
	cli.FlagStringer = flagHelp
	cli.VersionFlag = &cli.BoolFlag{Name: "version", Usage: "print the version", Local: true}
}

// flagHelp is a flag's line of help. A word in backquotes in the flag's usage
// names its value. The value of an environment variable is never shown.
func flagHelp(flag cli.Flag) string {
	doc, ok := flag.(cli.DocGenerationFlag)
	if !ok {
		return dashed(flag.Names()[0])
	}
	line := "    " + dashed(flag.Names()[0])
	for _, alias := range flag.Names()[1:] {
		if len(alias) == 1 {
			line = dashed(alias) + ", " + strings.TrimSpace(line)
		} else {
			line += ", " + dashed(alias)
		}
	}
	parts := strings.Split(doc.GetUsage(), "`")
	if len(parts) > 2 {
		line += " " + parts[1]
	}
	line += "\t" + strings.Join(parts, "")

	fallback := doc.GetDefaultText()
	if value := strings.Trim(doc.GetValue(), `"`); fallback == "" && doc.TakesValue() && value != "0" && value != "0s" {
		fallback = value
	}
	if fallback != "" {
		line += " (default " + fallback + ")"
	}
	for _, variable := range doc.GetEnvVars() {
		line += " [$" + variable + "]"
	}
	return line
}

func dashed(flag string) string {
	if len(flag) == 1 {
		return "-" + flag
	}
	return "--" + flag
}
