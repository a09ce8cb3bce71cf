package channel

import "testing"

func TestAStatusHoldsOnlyAValidAndSmallUser(t *testing.T) {
	for user, fits := range map[*User]bool{
		{UID: 1000, Groups: []int64{0, 1<<31 - 1}}: true,

		{UID: -1}: false, {GID: 1 << 31}: false, {Groups: []int64{-1}}: false, {Groups: make([]int64, maxGroups+1)}: false,
	} {
		if got := user.ForStatus(); (got == user) != fits {
			t.Errorf("%+v gave %+v", user, got)
		}
	}
}
