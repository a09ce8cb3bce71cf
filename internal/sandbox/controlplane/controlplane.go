// Package controlplane runs a real Kubernetes control plane on loopback.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/child"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/network"
	"github.com/fargate-kubelet/fargate-kubelet/internal/toolcache"
)

const (
	startTimeout = 3 * time.Minute
	etcdData     = "etcd-data"
	apiServer    = "kube-apiserver"
)

// Options configures Start.
type Options struct {
	// Dir receives keys, logs and etcd's data. Every start is an empty cluster.
	Dir string
	// APIServerOnly leaves out the scheduler and the controller-manager. Pods
	// then need no service account, and get no token volume.
	APIServerOnly bool
	// APIServerFlags and ControllerManagerFlags follow the defaults.
	APIServerFlags, ControllerManagerFlags []string
}

// ControlPlane is a running control plane.
type ControlPlane struct {
	options  Options
	programs toolcache.Programs
	ca       *keyPair
	config   *rest.Config
	client   kubernetes.Interface

	etcdAddress, peerAddress, apiAddress string
	// forTasks is nil outside the sandbox's own network.
	forTasks *network.Forward

	mu        sync.Mutex
	processes map[string]*child.Process
}

// Start returns once pods can be created. ctx bounds the start alone.
func Start(ctx context.Context, options Options) (*ControlPlane, error) {
	if options.Dir == "" {
		return nil, errors.New("the control plane needs a folder: set Options.Dir")
	}
	programs, err := toolcache.Kubernetes(ctx)
	if err != nil {
		return nil, err
	}
	c := &ControlPlane{options: options, programs: programs, processes: map[string]*child.Process{}}
	if err := c.prepare(); err != nil {
		return nil, fmt.Errorf("prepare the control plane: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := c.start(ctx); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

func (c *ControlPlane) prepare() (err error) {
	if c.options.Dir, err = filepath.Abs(c.options.Dir); err != nil {
		return err
	}
	if err := os.MkdirAll(c.options.Dir, 0o700); err != nil {
		return err
	}
	if err := os.RemoveAll(c.path(etcdData)); err != nil {
		return err
	}
	for _, address := range []*string{&c.etcdAddress, &c.peerAddress, &c.apiAddress} {
		if *address, err = child.FreeAddress(); err != nil {
			return err
		}
	}
	if err := c.writePKI(); err != nil {
		return err
	}
	if err := c.WriteKubeconfig(c.Kubeconfig(), "admin", "system:masters"); err != nil {
		return err
	}
	if c.config, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig()); err != nil {
		return err
	}
	c.config.QPS = -1
	c.client, err = kubernetes.NewForConfig(c.config)
	return err
}

func (c *ControlPlane) start(ctx context.Context) error {
	etcd, err := c.run("etcd", c.programs.Etcd, c.etcdFlags())
	if err != nil {
		return err
	}
	if err := etcd.Await(ctx, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.etcdAddress)
		if err != nil {
			return err
		}
		return conn.Close()
	}); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	if err := c.exposeToTasks(ctx); err != nil || c.options.APIServerOnly {
		return err
	}
	if _, err := c.run("kube-scheduler", c.programs.Scheduler, c.schedulerFlags()); err != nil {
		return err
	}
	controllers, err := c.run("kube-controller-manager", c.programs.ControllerManager, c.controllerManagerFlags())
	if err != nil {
		return err
	}
	if err := controllers.Await(ctx, func(ctx context.Context) error {
		_, err := c.client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	}); err != nil {
		return err
	}
	return c.Err()
}

func (c *ControlPlane) run(name, path string, args []string) (*child.Process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.processes[name] != nil {
		return nil, fmt.Errorf("%s is already running", name)
	}
	process, err := child.Start(child.Spec{Path: path, Args: args, LogPath: c.path(name + ".log")})
	if err != nil {
		return nil, err
	}
	c.processes[name] = process
	return process, nil
}

// StartAPIServer ends an outage. The address and the data are as before.
func (c *ControlPlane) StartAPIServer(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	process, err := c.run(apiServer, c.programs.APIServer, c.apiServerFlags())
	if err != nil {
		return err
	}
	return process.Await(ctx, func(ctx context.Context) error {
		core := c.client.CoreV1()
		if err := core.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return err
		}
		if _, err := core.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{}); err != nil {
			return err
		}
		_, err := core.Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
		return err
	})
}

// StopAPIServer kills the API server, which breaks every connection at once.
func (c *ControlPlane) StopAPIServer() { c.kill(apiServer) }

// Stop ends every process. No data is kept, so none needs a graceful end.
func (c *ControlPlane) Stop() {
	for _, name := range []string{"kube-controller-manager", "kube-scheduler", apiServer, "etcd"} {
		c.kill(name)
	}
	if c.forTasks != nil {
		c.forTasks.Close()
	}
}

func (c *ControlPlane) kill(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if process := c.processes[name]; process != nil {
		process.Kill()
		delete(c.processes, name)
	}
}

// Err describes the processes that have ended without being stopped.
func (c *ControlPlane) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, process := range c.processes {
		errs = append(errs, process.ExitError())
	}
	return errors.Join(errs...)
}

// RESTConfig is a copy of an administrator's configuration, with no rate limit.
func (c *ControlPlane) RESTConfig() *rest.Config { return rest.CopyConfig(c.config) }

// Client is an administrator's client.
func (c *ControlPlane) Client() kubernetes.Interface { return c.client }

// Kubeconfig is the path of an administrator's kubeconfig.
func (c *ControlPlane) Kubeconfig() string { return c.path("admin.kubeconfig") }

// CAFile is the path of the certificate that signs clients, servers and CSRs.
func (c *ControlPlane) CAFile() string { return c.path("ca.crt") }

// KubectlPath is the path of a kubectl that suits this control plane.
func (c *ControlPlane) KubectlPath() string { return c.programs.Kubectl }

// Kubectl prepares a kubectl command that can reach this control plane alone.
func (c *ControlPlane) Kubectl(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.programs.Kubectl, args...)
	cmd.Env = append(child.Environ(c.options.Dir), "KUBECONFIG="+c.Kubeconfig())
	return cmd
}

func (c *ControlPlane) path(name string) string { return filepath.Join(c.options.Dir, name) }
