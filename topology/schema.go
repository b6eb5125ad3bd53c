package topology

import _ "embed"

//go:embed schema.json
var schema string

// Schema returns the JSON Schema of the file, for editors. It describes the usual
// spellings: the loader also takes others, such as Topic for topic.
func Schema() string { return schema }
