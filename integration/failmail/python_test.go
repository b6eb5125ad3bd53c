package failmail_test

import (
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

func TestTheIDInTheMailFindsAPythonTask(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.start()
	s.mailer()
	// Celery sends no message id. The broker's record makes the second one's headers larger than a frame.
	for queue, headers := range map[string]amqp.Table{
		"jobs":  {"task": "shop.charge", "id": "7d1f-charge"},
		"stale": {"task": "shop.refund", "id": "90ab-refund", "trail": strings.Repeat("x", 130_900)},
	} {
		require.NoError(t, s.channel.Publish("", queue, false, false, amqp.Publishing{Headers: headers}))
	}
	log := s.Run("consume", "jobs", "--count", "1", "--", "sh", "-c", "exit 65").OK().Stderr
	require.Contains(t, log, "task=shop.charge id=7d1f-charge")

	var mails []string
	for _, l := range s.awaitReported(2) {
		mails = append(mails, l.Text)
	}
	text := strings.Join(mails, "")
	for queue, name := range map[string]string{"jobs": "shop.charge", "stale": "shop.refund"} {
		id := regexp.MustCompile(`(?s)Queue ` + queue + `:.*?task: +` + name + `.*?id: +(\S+)`).FindStringSubmatch(text)
		require.NotNil(t, id, text)
		s.Run("dead", "list", queue, "--id", id[1]).OK("task:  "+name, "id:    "+id[1], "1 parked message.")
		s.Run("dead", "list", queue, "--json").OK(`"task":"`+name+`"`, `"task_id":"`+id[1]+`"`)
	}
	s.Run("dead", "replay", "jobs", "--id", "90ab-refund").OK("Replayed 0 ")
	s.Run("dead", "replay", "jobs", "--id", "7d1f-charge").OK("Replayed 1 ")
	s.Run("dead", "purge", "stale", "--id", "90ab-refund", "--yes").OK("Purged 1 ")
}
