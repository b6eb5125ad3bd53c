package protocol

// Strict returns a document that Python wrote as strict JSON, for [Unmarshal]:
// Python's bare NaN and Infinity become tagged values. It refuses a document
// that is over the limits of a message.
func Strict(data []byte) (Value, error) { return fromPython(data) }
