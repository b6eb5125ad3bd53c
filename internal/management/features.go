package management

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
)

// Overview says what a broker is.
type Overview struct {
	Version string
	// ExchangeTypes includes those of the enabled plugins.
	ExchangeTypes []string
}

// Overview reads the broker's version and exchange types.
func (c *Client) Overview(ctx context.Context) (Overview, error) {
	answer, err := get[struct {
		Version string `json:"rabbitmq_version"`
		Types   []struct {
			Name string `json:"name"`
		} `json:"exchange_types"`
	}](ctx, c, path("overview")+withoutStats)
	overview := Overview{Version: answer.Version}
	for _, kind := range answer.Types {
		overview.ExchangeTypes = append(overview.ExchangeTypes, kind.Name)
	}
	return overview, err
}

// DeprecatedFeatures tells by name whether the broker's configuration permits
// each deprecated feature. It leaves out those of which the broker does not say.
func (c *Client) DeprecatedFeatures(ctx context.Context) (map[string]bool, error) {
	features, err := get[[]struct {
		Name  string `json:"name"`
		State string `json:"state"`
	}](ctx, c, path("deprecated-features"))
	permitted := map[string]bool{}
	for _, feature := range features {
		if feature.State != "" {
			permitted[feature.Name] = feature.State == "permitted"
		}
	}
	return permitted, err
}

// QueueLimit returns a vhost's max-queues, and whether it has one.
func (c *Client) QueueLimit(ctx context.Context, vhost string) (limit int, limited bool, err error) {
	entries, err := get[[]struct {
		Value Table `json:"value"`
	}](ctx, c, path("vhost-limits", vhost))
	for _, entry := range entries {
		if n, ok := entry.Value["max-queues"].(int64); ok && n >= 0 {
			return int(n), true, nil
		}
	}
	return 0, false, err
}

// PolicyObjections returns the broker's reasons for refusing a policy's
// definition, if it has any. It needs the policymaker tag, and changes nothing:
// it offers the policy with a pattern that no broker can compile, and the broker
// answers with all that is wrong. No other request reveals a plugin's keys.
func (c *Client) PolicyObjections(ctx context.Context, vhost string, policy Policy) ([]string, error) {
	const heading = "Validation failed"
	policy.Pattern = "("
	err := put(ctx, c, path("policies", vhost, policy.Name), policy)
	refusal, ok := errors.AsType[*Error](err)
	if !ok || refusal.Status != http.StatusBadRequest || !strings.HasPrefix(refusal.Reason, heading) {
		return nil, err
	}
	return slices.DeleteFunc(strings.Split(refusal.Reason, "\n"), func(line string) bool {
		return line == "" || line == heading || strings.Contains(strings.ToLower(line), "pattern")
	}), nil
}
