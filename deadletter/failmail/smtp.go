package failmail

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	netmail "net/mail"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wneessen/go-mail"

	"github.com/amqproute/amqproute/internal/broker"
)

const sendTimeout = 30 * time.Second

// post sends mail from one address to a fixed list.
type post struct {
	server *server
	from   *netmail.Address
	to     []*netmail.Address
	log    *slog.Logger
}

func newPost(config Config, log *slog.Logger) (*post, error) {
	server, err := parseServer(config.SMTP)
	if err != nil {
		return nil, fmt.Errorf("SMTP URL: %w", err)
	}
	p := &post{server: server, log: log}
	if p.from, err = netmail.ParseAddress(config.From); err != nil {
		return nil, fmt.Errorf("the sender %q is not a mail address: %w", config.From, err)
	}
	for _, text := range config.To {
		list, err := netmail.ParseAddressList(text)
		if err != nil {
			return nil, fmt.Errorf("the recipient %q is not a mail address: %w", text, err)
		}
		p.to = append(p.to, list...)
	}
	if len(p.to) == 0 {
		return nil, errors.New("failure mail needs at least one recipient")
	}
	return p, nil
}

// audience is the same for the same recipients, however they are spelt or ordered.
func (p *post) audience() string {
	addresses := make([]string, len(p.to))
	for i, to := range p.to {
		addresses[i] = strings.ToLower(to.Address)
	}
	slices.Sort(addresses)
	sum := sha256.Sum256([]byte(strings.Join(slices.Compact(addresses), ",")))
	return fmt.Sprintf("%x", sum[:6])
}

// send succeeds if any recipient gets the mail, so that one address that has
// been closed does not silence it for the rest.
func (p *post) send(ctx context.Context, subject, text string) error {
	err := p.sendTo(ctx, p.to, subject, text)
	if refusal, ok := errors.AsType[*mail.SendError](err); !ok || refusal.Reason != mail.ErrSMTPRcptTo || len(p.to) == 1 {
		return err
	}
	for one := range slices.Chunk(p.to, 1) {
		if failure := p.sendTo(ctx, one, subject, text); failure != nil {
			p.log.Error("a recipient of failure mail was refused", "to", one[0].Address, "error", failure)
		} else {
			err = nil
		}
	}
	return err
}

func (p *post) sendTo(ctx context.Context, to []*netmail.Address, subject, text string) error {
	message := mail.NewMsg(mail.WithNoDefaultUserAgent())
	message.FromMailAddress(p.from)
	message.ToMailAddress(to...)
	message.Subject(subject)
	message.SetGenHeader("Auto-Submitted", "auto-generated")
	message.SetBodyString(mail.TypeTextPlain, text)
	if err := p.server.deliver(ctx, message); err != nil {
		return fmt.Errorf("mail through %s: %w", net.JoinHostPort(p.server.host, strconv.Itoa(p.server.port)), err)
	}
	return nil
}

type security int

const (
	startTLS security = iota
	implicitTLS
	noTLS
)

// server is what an SMTP URL says.
type server struct {
	host     string
	port     int
	login    *url.Userinfo
	security security
	caFile   string
}

func parseServer(raw string) (*server, error) {
	u, err := broker.ParseURL(strings.TrimSpace(raw))
	if err != nil || u.Hostname() == "" || len(u.Path) > 1 || u.Scheme != "smtp" && u.Scheme != "smtps" {
		return nil, errors.New("write smtp://user:password@host:587 or smtps://user:password@host:465, " +
			"and percent-encode any of / ? # % or a space in the user or password")
	}
	s := &server{host: u.Hostname(), port: mail.DefaultPortTLS, login: u.User, caFile: u.Query().Get("cacertfile")}
	if u.Scheme == "smtps" {
		s.port, s.security = mail.DefaultPortSSL, implicitTLS
	}
	for name, values := range u.Query() {
		switch {
		case name == "cacertfile":
		case name != "tls" || values[0] != "none":
			return nil, errors.New("its only parameters are cacertfile=PATH and tls=none")
		case s.security == implicitTLS || s.caFile != "" || s.login != nil:
			return nil, errors.New("tls=none cannot go with smtps, cacertfile or a login, which it would send in the clear")
		default:
			s.port, s.security = mail.DefaultPort, noTLS
		}
	}
	if u.Port() != "" {
		if s.port, err = strconv.Atoi(u.Port()); err != nil || s.port < 1 || s.port > 65535 {
			return nil, errors.New("its port must be from 1 to 65535")
		}
	}
	if s.port == mail.DefaultPortSSL && s.security == startTLS {
		return nil, errors.New("port 465 speaks TLS from the start: write smtps://")
	}
	_, err = s.tlsConfig()
	return s, err
}

// tlsConfig reads the CA on every call, so that a renewed one takes effect.
func (s *server) tlsConfig() (config *tls.Config, err error) {
	config = &tls.Config{ServerName: s.host, MinVersion: tls.VersionTLS12}
	if s.caFile != "" {
		config.RootCAs, err = broker.ReadCAs(s.caFile)
	}
	return config, err
}

func (s *server) deliver(ctx context.Context, message *mail.Msg) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	config, err := s.tlsConfig()
	if err != nil {
		return err
	}
	options := []mail.Option{
		mail.WithPort(s.port), mail.WithTimeout(sendTimeout), mail.WithTLSConfig(config),
		mail.WithDialContextFunc(func(_ context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			context.AfterFunc(ctx, func() { _ = conn.Close() }) // go-mail heeds a context only while it dials
			if s.security == implicitTLS {
				return tls.Client(conn, config), nil
			}
			return conn, nil
		}),
	}
	switch s.security {
	case implicitTLS:
		options = append(options, mail.WithSSL())
	case noTLS:
		options = append(options, mail.WithTLSPolicy(mail.NoTLS))
	}
	if s.login != nil {
		password, _ := s.login.Password()
		options = append(options, mail.WithUsername(s.login.Username()), mail.WithPassword(password),
			mail.WithOpportunisticSMTPAuth(mail.SMTPAuthPlain, mail.SMTPAuthLogin))
	}
	client, err := mail.NewClient(s.host, options...)
	if err != nil {
		return err
	}
	if err = client.DialAndSendWithContext(ctx, message); message.IsDelivered() {
		return nil // a failed goodbye must not send it twice
	}
	return err
}
