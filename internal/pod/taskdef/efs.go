package taskdef

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

var volumeHandle = regexp.MustCompile(`^(?:efs:)?(fs-[0-9a-f]+)(?::([^:]*)(?::(fsap-[0-9a-f]+)?)?)?$`)

// usualMountOptions ask for what an EFS mount does anyway.
var usualMountOptions = []string{
	"", "rw", "hard", "noresvport", "_netdev", "nfsvers=4.1", "vers=4.1", "rsize=1048576", "wsize=1048576", "timeo=600", "retrans=2",
}

// EFS is a file system as ECS mounts it.
type EFS struct {
	FileSystemID string
	// RootDirectory is empty for the root. It and AccessPointID exclude each other.
	RootDirectory, AccessPointID string
	// IAM authorizes the mount with the task role.
	ReadOnly, TransitEncryption, IAM bool
}

// EFSOf reads the file system behind a claim. The volume is the one that the
// claim names, or nil if there is none. Errors are fit for the pod's status.
func EFSOf(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) (EFS, error) {
	switch {
	case claim.Spec.VolumeName == "":
		return EFS{}, fmt.Errorf("PersistentVolumeClaim %q is not bound; bind it to a volume of the driver %s", claim.Name, podmodel.EFSDriver)
	case volume == nil:
		return EFS{}, fmt.Errorf("PersistentVolumeClaim %q names PersistentVolume %q, which was not found", claim.Name, claim.Spec.VolumeName)
	// Anyone can name a volume in a claim. Only the volume's side shows whose it is.
	case !boundTo(volume, claim):
		return EFS{}, fmt.Errorf("PersistentVolumeClaim %q is not bound: the claimRef of PersistentVolume %q does not name it", claim.Name, volume.Name)
	}
	efs, err := readEFS(&volume.Spec)
	if err != nil {
		return EFS{}, fmt.Errorf("PersistentVolume %q of claim %q: %w", volume.Name, claim.Name, err)
	}
	return efs, nil
}

func boundTo(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	ref := volume.Spec.ClaimRef
	return ref != nil && ref.Namespace == claim.Namespace && ref.Name == claim.Name && ref.UID == claim.UID
}

func readEFS(spec *corev1.PersistentVolumeSpec) (EFS, error) {
	if spec.CSI == nil || spec.CSI.Driver != podmodel.EFSDriver || ptr.Deref(spec.VolumeMode, "") == corev1.PersistentVolumeBlock {
		return EFS{}, fmt.Errorf("a task can mount only file systems of the CSI driver %s; use one, or run the pod on another node", podmodel.EFSDriver)
	}
	parts := volumeHandle.FindStringSubmatch(strings.TrimSpace(spec.CSI.VolumeHandle))
	if parts == nil {
		return EFS{}, fmt.Errorf("spec.csi.volumeHandle is %.200q; write it as fs-ID, fs-ID:/path or fs-ID::fsap-ID", spec.CSI.VolumeHandle)
	}
	efs := EFS{FileSystemID: parts[1], AccessPointID: parts[3], ReadOnly: spec.CSI.ReadOnly}
	attributes := map[string]string{}
	for key, value := range spec.CSI.VolumeAttributes {
		attributes[strings.ToLower(key)] = value
	}
	efs.TransitEncryption = !strings.EqualFold(attributes["encryptintransit"], "false")
	if attributes["mounttargetip"] != "" || strings.EqualFold(attributes["crossaccount"], "true") {
		return EFS{}, errors.New("spec.csi.volumeAttributes: ECS finds the mount target itself; remove mounttargetip and crossaccount")
	}
	if dir := path.Join("/", attributes["path"], parts[2]); dir != "/" {
		efs.RootDirectory = dir
	}
	if err := efs.applyOptions(spec.MountOptions); err != nil {
		return EFS{}, err
	}
	if efs.AccessPointID != "" && efs.RootDirectory != "" {
		return EFS{}, errors.New("spec.csi.volumeHandle: ECS cannot mount a path below an access point; remove the path, and use subPath in the pod")
	}
	// ECS offers neither IAM nor access points without encryption in transit.
	efs.TransitEncryption = efs.TransitEncryption || efs.IAM || efs.AccessPointID != ""
	return efs, nil
}

func (e *EFS) applyOptions(options []string) error {
	for option := range strings.SplitSeq(strings.Join(options, ","), ",") {
		option = strings.ToLower(strings.TrimSpace(option))
		accessPoint, isAccessPoint := strings.CutPrefix(option, "accesspoint=")
		switch {
		case option == "tls":
			e.TransitEncryption = true
		case option == "iam":
			e.IAM = true
		case option == "ro":
			e.ReadOnly = true
		case isAccessPoint && e.AccessPointID != "" && e.AccessPointID != accessPoint:
			return errors.New("spec.mountOptions: two access points are named; keep one")
		case isAccessPoint:
			e.AccessPointID = accessPoint
		case !slices.Contains(usualMountOptions, option):
			return fmt.Errorf("spec.mountOptions: ECS cannot apply %.64q; remove it", option)
		}
	}
	return nil
}

// addVolume adds a task volume for v: the file system behind a claim, or else scratch space.
func (s *Spec) addVolume(in Input, name string, v *corev1.Volume) error {
	if v.PersistentVolumeClaim == nil {
		s.Definition.Volumes = append(s.Definition.Volumes, ecstypes.Volume{Name: new(name)})
		return nil
	}
	claim := v.PersistentVolumeClaim.ClaimName
	efs, found := in.EFS[claim]
	if !found {
		return fmt.Errorf("persistentvolumeclaim %.256q not found", claim)
	}
	if efs.IAM && in.TaskRoleARN == "" {
		return fmt.Errorf("the volume of claim %q has the mount option iam, which needs a task role; set the annotation %s on the pod's ServiceAccount", claim, podmodel.TaskRoleAnnotation)
	}
	config := &ecstypes.EFSVolumeConfiguration{FileSystemId: new(efs.FileSystemID), RootDirectory: unlessZero(efs.RootDirectory)}
	if efs.TransitEncryption {
		config.TransitEncryption = ecstypes.EFSTransitEncryptionEnabled
	}
	if efs.IAM || efs.AccessPointID != "" {
		config.AuthorizationConfig = &ecstypes.EFSAuthorizationConfig{AccessPointId: unlessZero(efs.AccessPointID)}
	}
	if efs.IAM {
		config.AuthorizationConfig.Iam = ecstypes.EFSAuthorizationConfigIAMEnabled
	}
	s.Definition.Volumes = append(s.Definition.Volumes, ecstypes.Volume{Name: new(name), EfsVolumeConfiguration: config})
	return nil
}
