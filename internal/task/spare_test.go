package task

import "testing"

func TestASparesGroupKeepsItsFormat(t *testing.T) {
	spare := Spare{Pool: PoolKey("default", "definition"), Namespace: NamespaceKey("default"), CPU: 256, ID: "ID-1"}
	snapshot := &Snapshot{StartedBy: "node", Group: spare.Group()}
	if want := "fk2_" + spare.Pool + "_955361bb1797571e194e_256_ID-1"; snapshot.Group != want || spare.ClientToken() != "spare-ID-1" {
		t.Errorf("got group %s and token %s, want group %s", snapshot.Group, spare.ClientToken(), want)
	}
	if got, ok := SpareOf(snapshot, "node"); !ok || got != spare {
		t.Errorf("read back %+v, %t", got, ok)
	}
	if owner, ok := OwnerOf(snapshot, "node"); ok {
		t.Errorf("its group alone gives it the owner %+v", owner)
	}
	if _, ok := SpareOf(snapshot, "another node"); ok {
		t.Error("another node takes it as its own")
	}
	for _, group := range []string{"", "fk2_", "fk1_a_b_256_c", "fk2_a_b_256", "fk2_a_b_0_c", "fk2_a_b_x_c", "fk2__b_256_c", "fk2_a_b_256_", "fk2_a_b_256_c_d"} {
		if _, ok := SpareOf(&Snapshot{StartedBy: "node", Group: group}, "node"); ok {
			t.Errorf("%q is taken as a spare's group", group)
		}
	}
}

func TestPoolKeyKeepsItsPartsApart(t *testing.T) {
	if PoolKey("a", "bc") == PoolKey("ab", "c") || PoolKey("a", "b", "") == PoolKey("a", "", "b") {
		t.Error("two pools have one key")
	}
}
