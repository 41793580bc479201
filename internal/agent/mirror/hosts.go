package mirror

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"skerry.dev/skerry/internal/safefile"
)

// Hosts is containerd's folder of hosts.toml files, one subfolder for each registry.
//
// Our entry is a marked block. Its first line says how to restore the file, so no other state is needed.
type Hosts string

const (
	hostsFile   = "hosts.toml"
	defaultHost = "_default"
	createdMark = ".created-by-skerry" // in a folder of hosts that did not exist before
	// created, followed by a checksum of the text around our block, stands in place of a mode if there was no file.
	created = "created"
)

var (
	ourBlock   = regexp.MustCompile(`(?s)\n?# skerry: begin \((\w+)\)[^\n]*\n.*?# skerry: end\n`)
	firstTable = regexp.MustCompile(`(?m)^[ \t]*\[+[ \t]*host\b`)
)

// Add makes the mirror at url the first host that containerd asks for a registry's images.
// All that was configured for the registry stays in force behind it.
func (h Hosts) Add(registry, url, secret string) error {
	file := filepath.Join(h.folder(registry), hostsFile)
	current, err := os.ReadFile(file)
	base, mode := string(current), created
	if m := ourBlock.FindStringSubmatch(base); m != nil {
		base = strings.Replace(base, m[0], "", 1)
		mode = modeBefore(m[1], base)
	} else if info, statErr := os.Stat(file); err == nil && statErr == nil {
		mode = fmt.Sprintf("%04o", info.Mode().Perm())
	} else if !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(err, statErr)
	}
	if mode == created {
		if base, err = h.inherited(filepath.Dir(file)); err != nil {
			return err
		}
		mode += checksum(base)
	}
	at := len(base)
	if found := firstTable.FindStringIndex(base); found != nil {
		at = found[0]
	}
	block := fmt.Sprintf("\n# skerry: begin (%s). `skerry uninstall` takes this block out again.\n"+
		"[host.%[2]q]\n  capabilities = [\"pull\", \"resolve\"]\n[host.%[2]q.header]\n  %[3]s = [%[4]q]\n# skerry: end\n", mode, url, secretHeader, secret)
	if text := base[:at] + block + base[at:]; text != string(current) {
		return safefile.Write(file, 0o600, []byte(text))
	}
	return nil
}

func checksum(text string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(text))) }

// modeBefore reads a block's note. A file that we created, and that someone has added to, is theirs now.
func modeBefore(note, rest string) string {
	switch {
	case note == created+checksum(rest):
		return created
	case strings.HasPrefix(note, created):
		return "0600"
	}
	return note
}

// folder follows containerd, which tries host_port_ before host:port.
func (h Hosts) folder(registry string) string {
	if name, port, ok := strings.Cut(registry, ":"); ok {
		dir := filepath.Join(string(h), name+"_"+port+"_")
		if _, err := os.Stat(dir); err == nil {
			return dir
		}
	}
	return filepath.Join(string(h), registry)
}

// inherited returns what containerd applies to a registry without a hosts.toml, which a new one would hide:
// the certificates in its folder, or else _default.
func (h Hosts) inherited(dir string) (string, error) {
	if _, err := os.Stat(string(h)); errors.Is(err, fs.ErrNotExist) {
		if err := errors.Join(os.MkdirAll(string(h), 0o755), os.WriteFile(filepath.Join(string(h), createdMark), nil, 0o644)); err != nil {
			return "", err
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	if text := certificates(dir); text != "" {
		return text, nil
	}
	entries, _ := os.ReadDir(filepath.Join(string(h), defaultHost))
	text := ""
	for _, entry := range entries {
		if entry.Name() == hostsFile {
			data, err := os.ReadFile(filepath.Join(string(h), defaultHost, hostsFile))
			if err != nil {
				return "", err
			}
			text = string(data)
		} else if err := os.Symlink(filepath.Join("..", defaultHost, entry.Name()), filepath.Join(dir, entry.Name())); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err // the links keep relative paths in the copied text working
		}
	}
	if text == "" {
		text = certificates(filepath.Join(string(h), defaultHost))
	}
	return text, nil
}

// certificates writes out what containerd reads from a folder in Docker's layout.
func certificates(dir string) string {
	var authorities, clients []string
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		if isInherited(filepath.Join(dir, name)) {
			continue
		}
		if strings.HasSuffix(name, ".crt") {
			authorities = append(authorities, strconv.Quote(name))
		} else if stem, ok := strings.CutSuffix(name, ".cert"); ok {
			key := stem + ".key"
			if _, err := os.Stat(filepath.Join(dir, key)); err != nil {
				key = ""
			}
			clients = append(clients, fmt.Sprintf("[%q, %q]", name, key))
		}
	}
	text := ""
	if len(authorities) > 0 {
		text += "ca = [" + strings.Join(authorities, ", ") + "]\n"
	}
	if len(clients) > 0 {
		text += "client = [" + strings.Join(clients, ", ") + "]\n"
	}
	return text
}

func isInherited(path string) bool {
	target, err := os.Readlink(path)
	return err == nil && target == filepath.Join("..", defaultHost, filepath.Base(path))
}

// Remove takes our block out of a registry's file, and keeps whatever else was written there.
func (h Hosts) Remove(registry string) error {
	dir := h.folder(registry)
	file := filepath.Join(dir, hostsFile)
	data, _ := os.ReadFile(file)
	m := ourBlock.FindStringSubmatch(string(data))
	if m == nil {
		return nil
	}
	rest := strings.Replace(string(data), m[0], "", 1)
	if mode, err := strconv.ParseUint(modeBefore(m[1], rest), 8, 32); err == nil {
		return safefile.Write(file, fs.FileMode(mode), []byte(rest))
	}
	if err := os.Remove(file); err != nil {
		return err
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); isInherited(path) {
			if err := os.Remove(path); err != nil {
				return err
			}
		}
	}
	_ = os.Remove(dir) // fails if it holds someone else's files
	return nil
}

// RemoveAll is Remove for every registry.
func (h Hosts) RemoveAll() error {
	entries, _ := os.ReadDir(string(h))
	var errs []error
	for _, entry := range entries {
		errs = append(errs, h.Remove(entry.Name()))
	}
	if os.Remove(filepath.Join(string(h), createdMark)) == nil {
		_ = os.Remove(string(h)) // fails if someone else has put files there since
	}
	return errors.Join(errs...)
}
