package manifest

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// volumeIndex finds the volumes that a claim could be bound to.
type volumeIndex struct {
	// byClaim has those with a claimRef, whose namespace may be empty, and byClass the others.
	byClaim map[types.NamespacedName][]*corev1.PersistentVolume
	byClass map[string][]*corev1.PersistentVolume
}

func indexVolumes(volumes map[types.NamespacedName]*corev1.PersistentVolume) volumeIndex {
	index := volumeIndex{map[types.NamespacedName][]*corev1.PersistentVolume{}, map[string][]*corev1.PersistentVolume{}}
	for _, v := range volumes {
		if ref := v.Spec.ClaimRef; ref != nil {
			key := types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
			index.byClaim[key] = append(index.byClaim[key], v)
		} else {
			index.byClass[v.Spec.StorageClassName] = append(index.byClass[v.Spec.StorageClassName], v)
		}
	}
	return index
}

// Binding returns a claim and its volume as they would be once bound, or nils
// if the file does not show which volume that is. They must not be changed.
func (f *File) Binding(namespace, name string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	if f.claims[key] == nil {
		return nil, nil
	}
	match := f.volumeFor(key)
	if match == nil {
		return nil, nil
	}
	claim, volume := *f.claims[key], *match
	claim.Namespace, claim.Spec.VolumeName = namespace, volume.Name
	volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: namespace, Name: name, UID: claim.UID}
	return &claim, &volume
}

func (f *File) volumeFor(claim types.NamespacedName) *corev1.PersistentVolume {
	spec := &f.claims[claim].Spec
	if spec.VolumeName != "" {
		v := f.volumes[types.NamespacedName{Name: spec.VolumeName}]
		if v == nil {
			return nil
		}
		if ref := v.Spec.ClaimRef; ref != nil && (ref.Name != claim.Name || (ref.Namespace != "" && ref.Namespace != claim.Namespace)) {
			return nil
		}
		return v
	}
	lists := [][]*corev1.PersistentVolume{f.index.byClaim[claim], f.index.byClaim[types.NamespacedName{Name: claim.Name}]}
	if spec.StorageClassName != nil {
		lists = append(lists, f.index.byClass[*spec.StorageClassName])
	}
	var match *corev1.PersistentVolume
	for _, list := range lists {
		for _, v := range list {
			if match != nil {
				return nil
			}
			match = v
		}
	}
	return match
}
