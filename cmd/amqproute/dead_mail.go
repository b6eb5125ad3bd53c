package main

import (
	"cmp"
	"context"

	"github.com/urfave/cli/v3"

	"github.com/amqproute/amqproute/deadletter/failmail"
)

func deadMailCommand() command {
	return command{
		name:    "mail",
		summary: "keep running, and send mail when messages are parked",
		about: "Watches every dead queue of the file, without reading them. A storm becomes a\n" +
			"digest. Any number can run: those with the same recipients send each mail once.",
		examples: []string{
			"export AMQPROUTE_SMTP=smtp://user:password@mail.example.com:587",
			"amqproute dead mail --from jobs@example.com --to ops@example.com --test",
			"amqproute dead mail --from jobs@example.com --to ops@example.com --interval 15m",
		},
		flags: []cli.Flag{
			&cli.StringFlag{Name: "smtp", Sources: cli.EnvVars("AMQPROUTE_SMTP"), Usage: "the mail server's `URL`: smtp:// for STARTTLS, or smtps://"},
			&cli.StringFlag{Name: "from", Sources: cli.EnvVars("AMQPROUTE_MAIL_FROM"), Usage: "the sender's `ADDRESS`"},
			&cli.StringSliceFlag{Name: "to", Sources: cli.EnvVars("AMQPROUTE_MAIL_TO"), Usage: "a recipient's `ADDRESS`; repeat, or separate with commas"},
			durationFlag("interval", "5m", "send at most one mail in each `DURATION`"),
			&cli.BoolFlag{Name: "bodies", Usage: "include the start of each example's body"},
			&cli.BoolFlag{Name: "test", Usage: "send one test mail and exit"},
			listenFlag(),
		},
		verbose: true,
		run:     runDeadMail,
	}
}

func runDeadMail(ctx context.Context, in *invocation) error {
	config := failmail.Config{
		URL: in.url(), SMTP: in.String("smtp"), From: in.String("from"), To: in.StringSlice("to"),
		Interval: in.duration("interval"), Bodies: in.Bool("bodies"), Logger: in.log,
	}
	if config.SMTP == "" || config.From == "" || cmp.Or(config.To...) == "" {
		return in.usagef("failure mail needs --smtp, --from and --to")
	}
	if config.Interval == 0 {
		return in.usagef("--interval must be more than 0")
	}
	svc, err := in.serviceWithFile()
	if err != nil {
		return err
	}
	config.Topology = svc.Topology()
	mailer, err := failmail.New(config)
	if err != nil {
		return err
	}
	if !in.Bool("test") {
		return svc.Run(ctx, mailer)
	}
	if err := mailer.Test(ctx); err != nil {
		return err
	}
	return in.result(map[string]bool{"sent": true}, "The mail server took the test mail.")
}
