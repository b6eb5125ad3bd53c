package topology

import (
	"fmt"
	"slices"
)

// Position is a place in a file. Lines and columns count characters from 1, and
// are 0 where they are not known.
type Position struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Column int    `json:"column"`
}

// String returns file:line:column, leaving out what is not known.
func (p Position) String() string {
	switch {
	case p.Line == 0:
		return p.File
	case p.Column == 0:
		return fmt.Sprintf("%s:%d", p.File, p.Line)
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// Origin records where the file defines an object.
type Origin struct {
	Position Position

	values  []namedPosition
	ignored []string // the rules silenced on the object
}

type namedPosition struct {
	key      string
	position Position
}

// at returns the position of a key's value, or that of the object if it does
// not have the key.
func (o *Origin) at(key string) Position {
	for _, v := range o.values {
		if v.key == key {
			return v.position
		}
	}
	return o.Position
}

// has reports whether the file gives the object a key.
func (o *Origin) has(key string) bool {
	return slices.ContainsFunc(o.values, func(v namedPosition) bool { return v.key == key })
}
