package taskdef

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

func TestEFSOf(t *testing.T) {
	const bound = "claimRef: {namespace: shop, name: data, uid: u1}, "
	const csi = bound + "csi: {driver: efs.csi.aws.com, volumeHandle: "
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data", UID: "u1"}}
	if _, err := EFSOf(claim, nil); err == nil || !strings.Contains(err.Error(), "not bound") {
		t.Errorf("an unbound claim gave %v", err)
	}
	claim.Spec.VolumeName = "pv"
	for spec, want := range map[string]any{
		csi + "fs-1a}":                                                EFS{FileSystemID: "fs-1a", TransitEncryption: true},
		csi + "'fs-1a:/a/b/', readOnly: true}":                        EFS{FileSystemID: "fs-1a", RootDirectory: "/a/b", ReadOnly: true, TransitEncryption: true},
		csi + "'fs-1a::fsap-2b'}, mountOptions: [tls, iam]":           EFS{FileSystemID: "fs-1a", AccessPointID: "fsap-2b", IAM: true, TransitEncryption: true},
		csi + "fs-1a, volumeAttributes: {encryptInTransit: 'false'}}": EFS{FileSystemID: "fs-1a"},

		csi + "'fs-1a:/a:fsap-2b'}":              "below an access point",
		csi + "vol-1}":                           "volumeHandle",
		csi + "fs-1a}, mountOptions: [noac]":     "noac",
		bound + "nfs: {server: a, path: /}":      podmodel.EFSDriver,
		bound + "csi: {driver: ebs.csi.aws.com}": podmodel.EFSDriver,

		strings.Replace(csi, "shop", "other", 1) + "fs-1a}": "not bound",
		strings.Replace(csi, "u1", "u0", 1) + "fs-1a}":      "not bound",
	} {
		var volume corev1.PersistentVolume
		if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &volume.Spec); err != nil {
			t.Fatal(err)
		}
		got, err := EFSOf(claim, &volume)
		if text, fails := want.(string); (fails && !strings.Contains(fmt.Sprint(err), text)) || (!fails && got != want) {
			t.Errorf("%s: got %+v, %v, want %+v", spec, got, err, want)
		}
	}
}

func TestBuildNamesWhatIsMissing(t *testing.T) {
	for want, spoil := range map[string]func(*Input, *podmodel.Options){
		`"shared" not found`:        func(in *Input, _ *podmodel.Options) { in.EFS = nil },
		podmodel.TaskRoleAnnotation: func(in *Input, _ *podmodel.Options) { in.TaskRoleARN = "" },
		"--execution-role-arn":      func(_ *Input, opts *podmodel.Options) { opts.ExecutionRoleARN = "" },
	} {
		in, opts := richInput(t), wrapping
		spoil(&in, &opts)
		if _, problem := parseAndBuild(in, opts); problem == nil || !strings.Contains(problem.Message, want) {
			t.Errorf("got %+v, want %s", problem, want)
		}
	}
}
