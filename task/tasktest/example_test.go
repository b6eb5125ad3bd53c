package tasktest_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/amqproute/amqproute/task"
	"github.com/amqproute/amqproute/task/tasktest"
)

type division struct {
	X int `json:"x"`
	Y int `json:"y"`
}

var divide = task.Define[division, int]("math.divide", task.MaxRetries(2))

func handleDivide(_ context.Context, in division) (int, error) {
	if in.Y == 0 {
		return 0, task.RetryAfter(errors.New("y is still 0"), time.Minute)
	}
	return in.X / in.Y, nil
}

func ExampleRun() {
	ctx := context.Background()
	o := tasktest.Run(ctx, divide, handleDivide, division{X: 6, Y: 3})
	fmt.Println(o.Action, o.Result)

	o = tasktest.Run(ctx, divide, handleDivide, division{X: 6})
	fmt.Println(o.Action, o.Delay, o.Err)

	o = tasktest.Run(ctx, divide, handleDivide, division{X: 6}, tasktest.Attempt(3, 3))
	fmt.Println(o.Action)
	// Output:
	// acked 2
	// retried 1m0s y is still 0
	// parked
}

func ExampleRunJSON() {
	fmt.Println(tasktest.RunJSON(context.Background(), divide, handleDivide, "[6]", `{"y": 2}`).Result)
	fmt.Println(tasktest.RunJSON(context.Background(), divide, handleDivide, "[6]", "").Err)
	// Output:
	// 3
	// the arguments do not fit tasktest_test.division: the argument "y" is missing
}

func ExampleID() {
	whoami := task.Define[struct{}, string]("whoami")
	handler := func(ctx context.Context, _ struct{}) (string, error) { return task.Current(ctx).ID, nil }
	fmt.Println(tasktest.Run(context.Background(), whoami, handler, struct{}{}, tasktest.ID("order-7")).Result)
	// Output: order-7
}
