package protocol_test

import (
	"fmt"
	"math"
	"math/big"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/amqproute/amqproute/task/protocol"
)

type base struct {
	UserID int
}

type order struct {
	base
	Item   string `json:"item"`
	Count  int    `json:"count,omitempty"`
	Note   *string
	Secret string `json:"-"`
}

type wrapper struct {
	Order order `json:"order"`
}

func message(body string) protocol.Message {
	return protocol.Message{Headers: map[string]any{"task": "t", "id": "1"}, ContentType: protocol.ContentType, Body: []byte(body)}
}

func bind[T any](t *testing.T, args, kwargs string) (T, error) {
	t.Helper()
	r, err := protocol.Decode(message(fmt.Sprintf("[%s, %s, null]", args, kwargs)))
	require.NoError(t, err)
	return protocol.Bind[T](r.Arguments)
}

func fits[T any](t *testing.T, args, kwargs string, want T) {
	t.Helper()
	got, err := bind[T](t, args, kwargs)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func misfits[T any](t *testing.T, args, kwargs, reason string) {
	t.Helper()
	_, err := bind[T](t, args, kwargs)
	require.ErrorIs(t, err, protocol.ErrArguments)
	require.ErrorContains(t, err, reason)
}

func TestArgumentsBindAsInPython(t *testing.T) {
	tea := order{base: base{7}, Item: "tea"}
	fits(t, `[7, "tea"]`, `{}`, tea)
	fits(t, `[7, "tea"]`, `{}`, &tea)
	fits(t, `[7]`, `{"item": "tea", "count": null}`, tea)
	fits(t, `[]`, `{"user_id": 7, "item": "tea"}`, tea)
	fits(t, `[{"UserID": 7, "item": "tea"}]`, `{}`, tea)
	fits(t, `[{"UserID": 7, "item": "tea"}]`, `{}`, wrapper{tea})
	fits(t, `[{"order": {"UserID": 7, "item": "tea"}}]`, `{}`, wrapper{tea})
	fits(t, `[]`, `{}`, struct{}{})
	fits(t, `[5]`, `{}`, 5)
	fits(t, `[]`, `{"n": 5}`, 5)
	fits(t, `[[1, 2]]`, `{}`, []int{1, 2})
	fits(t, `[1, 2]`, `{}`, []int{1, 2})
	fits(t, `[]`, `{"a": 1}`, map[string]int{"a": 1})
}

func TestArgumentsThatDoNotFitSayWhy(t *testing.T) {
	misfits[order](t, `[7]`, `{}`, `"item" is missing`)
	misfits[order](t, `[7, "tea", 1, "x", 5]`, `{}`, "takes 4 positional arguments (UserID, item, count, Note), and got 5")
	misfits[order](t, `[7, "tea"]`, `{"item": "milk"}`, `"item" is given twice`)
	misfits[order](t, `[7, "tea"]`, `{"Secret": "x"}`, `no argument "Secret"`)
	misfits[order](t, `[null, "tea"]`, `{}`, `"UserID" is null`)
	misfits[order](t, `[7, 8]`, `{}`, "/item")
	misfits[struct{}](t, `[1]`, `{}`, "takes 0 positional")
	misfits[int](t, `[1, 2]`, `{}`, "takes 1 argument")
	misfits[int](t, `[null]`, `{}`, "null")
	misfits[int](t, `[1.5]`, `{}`, "1.5")
	misfits[int64](t, `[9223372036854775808]`, `{}`, "out of range")
	misfits[int](t, `[{"__type__": "decimal", "__value__": "1.5"}]`, `{}`, "Python decimal")
	misfits[any](t, `[{"__type__": "set", "__value__": [1]}]`, `{}`, `Python type "set"`)
}

func TestPythonsTypesDecodeIntoWhatSuitsThem(t *testing.T) {
	tagged := func(kind, value string) string {
		return fmt.Sprintf(`[{"__type__": %q, "__value__": %s}]`, kind, value)
	}
	id := uuid.MustParse("6f1c0b9e-3d52-4a7b-9c11-0e8f5a2d7b43")
	hex := tagged("uuid", `{"hex": "6f1c0b9e3d524a7b9c110e8f5a2d7b43"}`)
	fits(t, hex, `{}`, id)
	fits(t, hex, `{}`, &id)
	fits(t, hex, `{}`, id.String())
	fits(t, tagged("datetime", `"2027-01-02T03:04:05"`), `{}`, time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC))
	fits(t, tagged("date", `"2027-01-02"`), `{}`, time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC))
	fits(t, tagged("decimal", `"1.50"`), `{}`, 1.5)
	fits(t, tagged("decimal", `"1.50"`), `{}`, big.NewRat(3, 2))
	fits(t, tagged("bytes", `"abcd"`), `{}`, "abcd")
	fits(t, `["abcd"]`, `{}`, []byte("abcd"))
	fits(t, `[-Infinity]`, `{}`, math.Inf(-1))
	fits(t, `["NaN \" Infinity"]`, `{}`, `NaN " Infinity`)
	fits[any](t, `[[9007199254740993, 2.0, 18446744073709551616]]`, `{}`, []any{int64(9007199254740993), 2.0, new(big.Int).Lsh(big.NewInt(1), 64)})
}

func TestMarshal(t *testing.T) {
	id := uuid.UUID{15: 1}
	data, err := protocol.Marshal(struct {
		List   []int
		Keys   map[uuid.UUID]float64
		Quoted float64 `json:",string"`
		Wait   time.Duration
		Empty  int `json:",omitempty"`
	}{Keys: map[uuid.UUID]float64{id: 1}, Quoted: 2, Wait: 3})
	require.NoError(t, err)
	require.Equal(t, `{"List":[],"Keys":{"`+id.String()+`":1.0},"Quoted":"2","Wait":3}`, string(data)) //nolint:testifylint // 1.0 is not 1 here

	for _, unreadable := range []any{protocol.Decimal("1,5"), protocol.Date("2027-02-30"), protocol.TimeOfDay("noon"), time.Unix(1<<40, 0), "\xff"} {
		_, err := protocol.Marshal(unreadable)
		require.Error(t, err, "%v", unreadable)
	}
}

func TestAnObjectWithAnotherKeyBesideTypeIsOrdinary(t *testing.T) {
	fits[any](t, `[{"__type__": "User", "name": "a"}]`, `{}`, map[string]any{"__type__": "User", "name": "a"})
	fits(t, `[{"__type__": "User"}]`, `{}`, map[string]string{"__type__": "User"})
	fits(t, `[{"__type__": "bytes", "__value__": "v", "z": "z"}]`, `{}`, map[string]string{"__type__": "bytes", "__value__": "v", "z": "z"})
}

func TestAnIntegerThatPythonCannotReadIsRefused(t *testing.T) {
	tooLong := new(big.Int).Exp(big.NewInt(10), big.NewInt(4300), nil)
	_, err := protocol.Marshal([]any{tooLong})
	require.ErrorContains(t, err, "more than 4300 digits")
	_, err = protocol.Marshal([]*big.Int{tooLong.Sub(big.NewInt(1), tooLong), nil})
	require.NoError(t, err)
}
