package access

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxUsersFile = 1 << 20

// passwordHash matches what htpasswd writes. Taken as it stands, the hash itself
// would become the password.
var passwordHash = regexp.MustCompile(`^(\$(2[abxy]|apr1|[156])\$|\{SHA\})`)

// Users is a set of logins. The zero value holds none. No error from its
// methods quotes a name or a password.
type Users struct{ logins [][sha256.Size]byte }

// Len returns the number of logins.
func (u *Users) Len() int { return len(u.logins) }

// AddList adds logins written as USER:PASSWORD, with commas between them.
func (u *Users) AddList(list string) error {
	logins := strings.Split(list, ",")
	for i, login := range logins {
		err := u.add(login)
		if err != nil && len(logins) > 1 {
			return fmt.Errorf("login %d: %w; commas separate logins, so keep a password that has one in a file", i+1, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// AddFile adds the logins of a file that has one USER:PASSWORD a line. It skips
// empty lines and those that start with #. A file with no login is an error.
func (u *Users) AddFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	limited := &io.LimitedReader{R: file, N: maxUsersFile + 1}
	text, err := io.ReadAll(transform.NewReader(limited, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	if err != nil {
		return err
	}
	if limited.N == 0 {
		return fmt.Errorf("%s is larger than 1 MiB, too large for a list of logins", path)
	}
	before := u.Len()
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if err := u.add(line); err != nil {
			return fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
	}
	if u.Len() == before {
		return fmt.Errorf("%s holds no login: write one USER:PASSWORD a line", path)
	}
	return nil
}

func (u *Users) add(login string) error {
	user, password, found := strings.Cut(strings.TrimSpace(login), ":")
	switch {
	case !found:
		return errors.New("write a login as USER:PASSWORD")
	case user == "":
		return errors.New("the user name is empty")
	case password == "":
		return errors.New("the password is empty")
	case strings.ContainsAny(login, "\x00\uFFFD"):
		return errors.New("the login is not UTF-8")
	case user != strings.TrimSpace(user) || password != strings.TrimSpace(password):
		return errors.New("there is a space beside the colon")
	case passwordHash.MatchString(password):
		return errors.New("this is an htpasswd hash: give the password itself")
	}
	u.logins = append(u.logins, digest(user, password))
	return nil
}

// admit takes the same time whichever login matches, if any.
func (u *Users) admit(user, password string) bool {
	given, matches := digest(user, password), 0
	for _, login := range u.logins {
		matches |= subtle.ConstantTimeCompare(login[:], given[:])
	}
	return matches == 1
}

func digest(user, password string) [sha256.Size]byte {
	return sha256.Sum256([]byte(user + ":" + password))
}
