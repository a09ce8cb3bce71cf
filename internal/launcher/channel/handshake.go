package channel

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"math/big"
	"net"
	"time"
)

const (
	handshakeTimeout = 10 * time.Second
	maxHello         = 4 << 10
	proofLabel       = "EXPORTER-fargate-kubelet-launch"
)

// ErrWrongTask means that whoever answered is not the task that was launched.
// Addresses are reused, so this need not be an attack.
var ErrWrongTask = errors.New("another task answers at this address")

// hello is the agent's first message, sent only to the node.
type hello struct {
	// Proof shows that the agent knows the launch's value, without giving it away. It is valid for this connection only.
	Proof []byte `json:"proof"`
	// Kinds lists the connections that this launcher can serve.
	Kinds []string `json:"kinds"`
}

// NodeKey is the node's identity toward its tasks.
type NodeKey struct {
	seed        []byte
	certificate tls.Certificate
}

// NewNodeKey derives the identity from 32 secret bytes.
func NewNodeKey(seed []byte) (*NodeKey, error) {
	if len(seed) != ed25519.SeedSize {
		return nil, fmt.Errorf("the key has %d bytes, and needs %d", len(seed), ed25519.SeedSize)
	}
	certificate, err := selfSigned(ed25519.NewKeyFromSeed(seed))
	return &NodeKey{seed, certificate}, err
}

// Public is the value of EnvNodeKey.
func (k *NodeKey) Public() string {
	return base64.StdEncoding.EncodeToString(k.certificate.PrivateKey.(ed25519.PrivateKey).Public().(ed25519.PublicKey))
}

// LaunchValue is the value of EnvLaunchValue for the launch with this client
// token. It is derived, so a new leader knows it without its being stored.
func (k *NodeKey) LaunchValue(clientToken string) string {
	return base64.RawURLEncoding.EncodeToString(k.Digest("launch", []byte(clientToken)))
}

// ContainerProof is how one container of a launch shows the agent which it is. It gives away neither the launch's value nor another's proof.
func ContainerProof(launchValue, container string) string {
	return base64.RawURLEncoding.EncodeToString(sign([]byte(launchValue), []byte("container "+container)))
}

// Digest returns a keyed hash of secret content, from which nobody can guess the content. Each purpose has its own key.
func (k *NodeKey) Digest(purpose string, content []byte) []byte {
	return sign(sign(k.seed, []byte(purpose)), content)
}

func sign(key, content []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(content)
	return mac.Sum(nil)
}

// selfSigned makes the least certificate that will parse, since only its key is ever checked.
func selfSigned(key ed25519.PrivateKey) (tls.Certificate, error) {
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}

func proofOf(conn *tls.Conn, launchValue string) ([]byte, error) {
	state := conn.ConnectionState()
	if state.NegotiatedProtocol != Protocol {
		return nil, errors.New("the two sides share no version of the channel")
	}
	session, err := state.ExportKeyingMaterial(proofLabel, nil, sha256.Size)
	return sign([]byte(launchValue), session), err
}

// Dial connects to the agent of one launch, and returns the kinds of connection that
// it serves. Nothing has been sent, and the caller's next message is an Open.
func (k *NodeKey) Dial(ctx context.Context, address, clientToken string) (net.Conn, []string, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn := tls.Client(raw, &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{Protocol}, Certificates: []tls.Certificate{k.certificate},
		// The agent's certificate is made on the spot. Its proof is what identifies it.
		InsecureSkipVerify: true,
	})
	var greeting hello
	if err := Read(conn, maxHello, &greeting); err != nil {
		return nil, nil, err
	}
	want, err := proofOf(conn, k.LaunchValue(clientToken))
	switch {
	case err != nil:
		return nil, nil, err
	case !hmac.Equal(greeting.Proof, want):
		return nil, nil, ErrWrongTask
	case !keep():
		return nil, nil, ctx.Err()
	}
	return conn, greeting.Kinds, nil
}

// Acceptor is the agent's side of the handshake.
type Acceptor struct {
	config      *tls.Config
	launchValue string
	kinds       []string
}

// NewAcceptor admits only the holder of nodeKey's private half.
func NewAcceptor(nodeKey, launchValue string, kinds ...string) (*Acceptor, error) {
	public, err := base64.StdEncoding.DecodeString(nodeKey)
	if err != nil || len(public) != ed25519.PublicKeySize || launchValue == "" {
		return nil, fmt.Errorf("%s or %s is missing or not valid: only fargate-kubelet can start the agent", EnvNodeKey, EnvLaunchValue)
	}
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	certificate, err := selfSigned(private)
	return &Acceptor{launchValue: launchValue, kinds: kinds, config: &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{Protocol}, Certificates: []tls.Certificate{certificate},
		ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if !ed25519.PublicKey(public).Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("the caller does not hold the node's key")
			}
			return nil
		},
	}}, err
}

// Handshake authenticates an accepted connection, and returns it ready for the
// node's Open, with a deadline that the caller must then clear. On an error, close raw.
func (a *Acceptor) Handshake(raw net.Conn) (net.Conn, error) {
	conn := tls.Server(raw, a.config)
	if err := conn.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return nil, err
	}
	if err := conn.Handshake(); err != nil {
		return nil, err
	}
	proof, err := proofOf(conn, a.launchValue)
	if err != nil {
		return nil, err
	}
	return conn, Write(conn, hello{proof, a.kinds})
}
