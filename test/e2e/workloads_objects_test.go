package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// madeUpText is in every key and file that is made up for a workload.
const madeUpText = "made-up"

type objectName struct{ kind, name string }

// madeUpObjects holds the keys of each object that some pod refers to.
type madeUpObjects map[objectName][]string

func (o madeUpObjects) add(kind, name string, keys ...string) {
	o[objectName{kind, name}] = append(o[objectName{kind, name}], keys...)
}

func (o madeUpObjects) addFor(pod *corev1.Pod) {
	if account := cmp.Or(pod.Spec.ServiceAccountName, "default"); account != "default" {
		o.add("ServiceAccount", account)
	}
	for _, v := range pod.Spec.Volumes {
		if claim := v.PersistentVolumeClaim; claim != nil {
			o.add("PersistentVolumeClaim", claim.ClaimName)
		}
		for _, source := range keySources(pod, v) {
			for _, item := range source.items {
				o.add(source.kind, source.name, item.Key)
			}
		}
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, variable := range c.Env {
			if from := cmp.Or(variable.ValueFrom, &corev1.EnvVarSource{}); from.ConfigMapKeyRef != nil {
				o.add("ConfigMap", from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Key)
			} else if from.SecretKeyRef != nil {
				o.add("Secret", from.SecretKeyRef.Name, from.SecretKeyRef.Key)
			}
		}
	}
}

// keySource is a ConfigMap or Secret in a volume.
type keySource struct {
	objectName
	items []corev1.KeyToPath
}

// keySources gives an object that is mounted without items a key of its own name, and one for each subPath.
func keySources(pod *corev1.Pod, v corev1.Volume) (sources []keySource) {
	add := func(kind, name string, items []corev1.KeyToPath) {
		if len(items) == 0 {
			for _, key := range append(subPathsOf(pod, v.Name), name) {
				items = append(items, corev1.KeyToPath{Key: key, Path: key})
			}
		}
		sources = append(sources, keySource{objectName{kind, name}, items})
	}
	switch {
	case v.ConfigMap != nil:
		add("ConfigMap", v.ConfigMap.Name, v.ConfigMap.Items)
	case v.Secret != nil:
		add("Secret", v.Secret.SecretName, v.Secret.Items)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if source.ConfigMap != nil {
				add("ConfigMap", source.ConfigMap.Name, source.ConfigMap.Items)
			} else if source.Secret != nil {
				add("Secret", source.Secret.Name, source.Secret.Items)
			}
		}
	}
	return sources
}

func subPathsOf(pod *corev1.Pod, volume string) (subPaths []string) {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, m := range c.VolumeMounts {
			if m.Name == volume && m.SubPath != "" && !slices.Contains(subPaths, m.SubPath) {
				subPaths = append(subPaths, m.SubPath)
			}
		}
	}
	return subPaths
}

// createAll binds each claim to an EFS access point of its own, as the driver's provisioner does.
func (e *env) createAll(objects madeUpObjects) {
	core, ctx, plainly := e.client.CoreV1(), e.t.Context(), metav1.CreateOptions{}
	var claims []string
	for object, keys := range objects {
		meta, data := metav1.ObjectMeta{Name: object.name}, map[string]string{}
		for _, key := range keys {
			data[key] = madeUpText
		}
		var err error
		switch object.kind {
		case "ConfigMap":
			_, err = core.ConfigMaps(e.namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: meta, Data: data}, plainly)
		case "Secret":
			_, err = core.Secrets(e.namespace).Create(ctx, &corev1.Secret{ObjectMeta: meta, StringData: data}, plainly)
		case "ServiceAccount":
			_, err = core.ServiceAccounts(e.namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, plainly)
		case "PersistentVolumeClaim":
			claims = append(claims, fmt.Sprintf(`
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s-%[3]d}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany],
  claimRef: {namespace: %[1]s, name: %[2]s}, csi: {driver: efs.csi.aws.com, volumeHandle: "fs-0123abcd::fsap-%08[3]x"}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[2]s},
  spec: {accessModes: [ReadWriteMany], storageClassName: "", volumeName: %[1]s-%[3]d, resources: {requests: {storage: 1Gi}}}}
`, e.namespace, object.name, len(claims)))
		}
		must(e.t, err)
	}
	e.apply("---" + strings.Join(claims, "---"))
	e.eventually("the claims to be bound", func() bool {
		list, err := core.PersistentVolumeClaims(e.namespace).List(ctx, metav1.ListOptions{})
		return err == nil && !slices.ContainsFunc(list.Items, func(c corev1.PersistentVolumeClaim) bool { return c.Status.Phase != corev1.ClaimBound })
	})
}
