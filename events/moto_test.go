package events

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/child"
)

// TestConsumerOnMoto checks our reading of SQS against someone else's.
func TestConsumerOnMoto(t *testing.T) {
	endpoint := startMoto(t)
	admin := sqs.NewFromConfig(localConfig(t, endpoint))
	queues := 0
	for name, scenario := range scenarios {
		queues++
		t.Run(name, func(t *testing.T) {
			queue, err := admin.CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: new(fmt.Sprint("events-", queues))})
			if err != nil {
				t.Fatal(err)
			}
			scenario(t, newRig(t, endpoint, *queue.QueueUrl))
		})
	}
}

// moto's queues have no lock, so calls that interleave bring deleted messages back, or deliver one twice.
// With this interval, Python switches threads only where one waits.
const motoServer = "import sys, moto.server; sys.setswitchinterval(600); moto.server.main()"

func startMoto(t *testing.T) (endpoint string) {
	t.Helper()
	bin := filepath.Dir(devtools.Paths(t, "moto")[0])
	address, err := child.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	host, port, _ := net.SplitHostPort(address)
	moto, err := child.Start(child.Spec{
		Path:    filepath.Join(bin, "python"),
		Args:    []string{"-c", motoServer, "--host", host, "--port", port},
		LogPath: filepath.Join(t.TempDir(), "moto.log"),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(moto.Kill)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	if err := moto.Await(ctx, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}); err != nil {
		t.Fatal(err)
	}
	return "http://" + address
}
