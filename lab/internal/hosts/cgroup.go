package hosts

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/lab/internal/sh"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchy is one line of /proc/self/cgroup. The v2 hierarchy has no controllers.
type hierarchy struct{ controllers, path string }

// mountName is the hierarchy's folder in cgroupRoot, on a machine with cgroup v1.
func (h hierarchy) mountName() string {
	if h.controllers == "" {
		return "unified"
	}
	return strings.TrimPrefix(h.controllers, "name=")
}

func ownHierarchies() ([]hierarchy, error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	var all []hierarchy
	for line := range strings.Lines(string(text)) {
		if f := strings.SplitN(strings.TrimSpace(line), ":", 3); len(f) == 3 {
			all = append(all, hierarchy{controllers: f[1], path: f[2]})
		}
	}
	return all, err
}

func onlyCgroupV2() bool {
	var stat unix.Statfs_t
	return unix.Statfs(cgroupRoot, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

func (h Host) cgroupName() string { return h.lab.Name + "-" + h.Name() }

// cgroupParents returns the groups to put hosts under: the caller's own, so that its limits hold.
func cgroupParents() ([]string, error) {
	all, err := ownHierarchies()
	if err != nil {
		return nil, err
	}
	var parents []string
	for _, own := range all {
		if !onlyCgroupV2() {
			if dir := filepath.Join(cgroupRoot, own.mountName(), own.path); unix.Access(dir, unix.F_OK) == nil {
				parents = append(parents, dir)
			}
		} else if own.controllers == "" {
			parent, err := delegatingParent(filepath.Join(cgroupRoot, own.path))
			return []string{parent}, err
		}
	}
	return parents, nil
}

// delegatingParent returns the nearest v2 group that can hand controllers to a child.
// A group that holds processes cannot, so this is usually an ancestor of the caller's.
func delegatingParent(dir string) (string, error) {
	for {
		err := os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+cpu +cpuset +memory +pids"), 0)
		if err == nil {
			return dir, nil
		}
		if dir == cgroupRoot {
			return "", fmt.Errorf("no cgroup can delegate cpu, cpuset, memory and pids to a host: %w", err)
		}
		dir = filepath.Dir(dir)
	}
}

func (h Host) joinCgroups(pid int) error {
	parents, err := cgroupParents()
	if err != nil {
		return err
	}
	var groups []string
	for _, parent := range parents {
		groups = append(groups, filepath.Join(parent, h.cgroupName()))
	}
	if err := os.WriteFile(h.path("cgroups"), []byte(strings.Join(groups, "\n")), 0o600); err != nil {
		return err
	}
	for _, group := range groups {
		if err := os.MkdirAll(group, 0o755); err != nil {
			return err
		}
		// A new v1 cpuset is empty, and takes no process until it is filled.
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(group, "..", name)); err == nil && !onlyCgroupV2() {
				if err := os.WriteFile(filepath.Join(group, name), value, 0); err != nil {
					return err
				}
			}
		}
		if h.emulated() {
			if err := favour(group); err != nil {
				return err
			}
		}
		if err := os.WriteFile(filepath.Join(group, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0); err != nil {
			return err
		}
	}
	return nil
}

// favour gives a group a hundred times the usual share of the processors. An emulator uses little more than one, and
// needs all of it. Making other work nice would not do, since that counts only within a cgroup.
func favour(group string) error {
	for name, weight := range map[string]string{"cpu.shares": "102400", "cpu.weight": "10000"} {
		if path := filepath.Join(group, name); unix.Access(path, unix.F_OK) == nil {
			return os.WriteFile(path, []byte(weight), 0)
		}
	}
	return nil // a hierarchy of cgroup v1 for something else
}

// removeCgroups succeeds once the host's last process has ended.
func (h Host) removeCgroups() error {
	text, _ := os.ReadFile(h.path("cgroups"))
	return sh.Until(context.Background(), h.Name()+"'s processes to end", time.Minute, func(context.Context) error {
		var dirs []string
		for group := range strings.Lines(string(text)) {
			_ = filepath.WalkDir(strings.TrimSpace(group), func(path string, d fs.DirEntry, err error) error {
				if err == nil && d.IsDir() {
					dirs = append(dirs, path)
				}
				return nil
			})
		}
		for _, dir := range slices.Backward(dirs) {
			if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
				return fmt.Errorf("remove %s: %w", dir, err)
			}
		}
		return nil
	})
}
