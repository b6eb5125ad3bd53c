package wire

import (
	"encoding/json"
	"reflect"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestNamedTypesAreSentLikeTheirUnderlyingOnes(t *testing.T) {
	type (
		flag  bool
		count int
		label string
	)
	got, err := Table(map[string]any{"flag": flag(true), "count": count(1), "label": label("a"), "raw": json.RawMessage("{}")})
	want := amqp.Table{"flag": true, "count": int64(1), "label": "a", "raw": []byte("{}")}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v; want %#v", got, err, want)
	}
}
