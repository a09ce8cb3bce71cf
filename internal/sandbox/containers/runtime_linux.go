package containers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"golang.org/x/sys/unix"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/network"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/vpcdns"
)

const pullTimeout = 2 * time.Minute

type engine struct {
	dir    string
	images *registry.Registry
	// cgroups is nil where a watchdog must enforce memory limits.
	cgroups *cgroups
}

// New returns a runtime that keeps its files in dir, an absolute path. The program must have called
// network.Enter. A task's files go with it; those of EFS file systems stay for the caller to remove.
func New(dir string, images *registry.Registry) (localaws.Runtime, error) {
	if !network.Inside() {
		return nil, errors.New("real containers need namespaces: call network.Enter first")
	}
	if err := serveMetadata(); err != nil {
		return nil, fmt.Errorf("serve task metadata: %w", err)
	}
	if _, err := Resolver(); err != nil {
		return nil, fmt.Errorf("start the VPC's resolver: %w", err)
	}
	e := &engine{dir, images, findCgroups()}
	if e.cgroups != nil {
		e.cgroups.removeAbandoned(time.Now().Add(-time.Minute))
	}
	return e, os.MkdirAll(dir, 0o700)
}

// host is what one task's containers share.
type host struct {
	*engine
	spec    localaws.TaskSpec
	taskDir string
	network *network.Attachment
	volumes map[string]string
	// pause owns the PID namespace under pidMode task.
	pause *exec.Cmd
	// stopping is set once any container has been asked to stop.
	stopping atomic.Bool

	mu         sync.Mutex
	pulled     map[string]*registry.Pulled
	containers map[string]*container
}

func (e *engine) SetUp(_ context.Context, spec localaws.TaskSpec) (localaws.TaskHost, error) {
	attachment, err := network.Attach()
	if err != nil {
		return nil, err
	}
	h := &host{
		engine: e, spec: spec, taskDir: filepath.Join(e.dir, "tasks", spec.ID), network: attachment,
		volumes: map[string]string{}, pulled: map[string]*registry.Pulled{}, containers: map[string]*container{},
	}
	if err := h.prepare(); err != nil {
		h.TearDown()
		return nil, err
	}
	return h, nil
}

func (h *host) prepare() error {
	if err := makeDir(h.taskDir, 0o755); err != nil {
		return err
	}
	for _, definition := range h.spec.Definition.Input.ContainerDefinitions {
		if err := h.writeNameFiles(h.nameFilesDir(*definition.Name)); err != nil {
			return err
		}
	}
	for i, volume := range h.spec.Definition.Input.Volumes {
		path, mode := filepath.Join(h.taskDir, fmt.Sprintf("volume-%d", i)), os.FileMode(0o755)
		if efs := volume.EfsVolumeConfiguration; efs != nil {
			root := aws.ToString(efs.RootDirectory)
			if auth := efs.AuthorizationConfig; auth != nil && auth.AccessPointId != nil {
				// Through an access point, every user acts as the folder's owner.
				root, mode = *auth.AccessPointId, 0o777
			}
			path = filepath.Join(h.dir, "efs", filepath.Clean("/"+aws.ToString(efs.FileSystemId)), filepath.Clean("/"+root))
		}
		if err := makeDir(path, mode); err != nil {
			return err
		}
		h.volumes[aws.ToString(volume.Name)] = path
	}
	if h.spec.Definition.Input.PidMode == types.PidModeTask {
		pause := &exec.Cmd{Path: self, Args: []string{pauseName}, Env: []string{}, SysProcAttr: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Setsid: true}}
		if err := pause.Start(); err != nil {
			return err
		}
		h.pause = pause
	}
	return nil
}

// makeDir gives a new folder its mode, whatever the umask.
func makeDir(path string, mode os.FileMode) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	return errors.Join(os.MkdirAll(path, 0o700), os.Chmod(path, mode))
}

func (h *host) Address() string { return h.network.IP.String() }

func (h *host) hostname() string {
	return "ip-" + strings.ReplaceAll(h.Address(), ".", "-") + "." + vpcdns.SearchDomain
}

func (h *host) Pull(ctx context.Context, spec localaws.ContainerSpec) error {
	var login struct{ Username, Password string }
	if credentials := spec.Definition.RepositoryCredentials; credentials != nil {
		arn := aws.ToString(credentials.CredentialsParameter)
		text, found := h.spec.Cloud.SecretString(arn)
		if !found {
			return fmt.Errorf("%w: ResourceNotFoundException: Secrets Manager can't find the secret %s", localaws.ErrRegistryAuth, arn)
		}
		if json.Unmarshal([]byte(text), &login) != nil {
			return fmt.Errorf("%w: unable to unmarshal the secret %s", localaws.ErrRegistryAuth, arn)
		}
	} else if strings.HasPrefix(aws.ToString(spec.Definition.Image), localaws.ECRHost+"/") && aws.ToString(h.spec.Definition.Input.ExecutionRoleArn) != "" {
		// Fargate logs in to ECR with the execution role.
		login.Username, login.Password = localaws.ECRUsername, localaws.ECRPassword
	}
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	image, err := h.images.Pull(ctx, aws.ToString(spec.Definition.Image), login.Username, login.Password)
	if err != nil {
		return err
	}
	if err := h.seedVolumes(ctx, spec.Definition, image); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pulled[*spec.Definition.Name] = image
	return nil
}

func (h *host) TearDown() {
	for _, definition := range h.spec.Definition.Input.ContainerDefinitions {
		served.Delete(h.containerID(*definition.Name))
	}
	if h.pause != nil {
		_ = h.pause.Process.Kill()
		_ = h.pause.Wait()
	}
	h.network.Close()
	_ = os.RemoveAll(h.taskDir)
}
