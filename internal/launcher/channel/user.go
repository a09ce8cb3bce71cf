package channel

import (
	"math"
	"slices"
)

// maxGroups keeps a pod with thousands of groups from swelling each report and its status.
const maxGroups = 128

// User is who a container's program starts as.
type User struct {
	UID    int64   `json:"uid"`
	GID    int64   `json:"gid"`
	Groups []int64 `json:"groups,omitempty"`
}

// ForStatus returns the user if a pod's status can hold it, and otherwise nil.
func (u *User) ForStatus() *User {
	invalid := func(id int64) bool { return id < 0 || id > math.MaxInt32 }
	if u == nil || len(u.Groups) > maxGroups || invalid(u.UID) || invalid(u.GID) || slices.ContainsFunc(u.Groups, invalid) {
		return nil
	}
	return u
}
