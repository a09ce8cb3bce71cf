//go:build !linux

package proxy

import "errors"

// A task is always Linux. These let the package build elsewhere.

func admitTCP(int, bool) error { return errors.ErrUnsupported }

func admitUDP(int, bool) error { return errors.ErrUnsupported }

func (*end) spliceTo(*end) (readErr, writeErr error) { return nil, nil }
