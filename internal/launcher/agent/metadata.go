package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	// envMetadata holds the URL of ECS's task metadata endpoint.
	envMetadata     = "ECS_CONTAINER_METADATA_URI_V4"
	metadataTimeout = 5 * time.Second
	maxMetadata     = 1 << 20
)

// metadataClient uses no proxy, and holds nothing between samples.
var metadataClient = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 16 << 10},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

type taskMetadata struct {
	DesiredStatus string
	Containers    []struct {
		DockerID, Name string
		StartedAt      string
	}
}

func getMetadata(ctx context.Context, url string, into any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := metadataClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d", response.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxMetadata+1))
	if err != nil {
		return err
	}
	if len(body) > maxMetadata {
		return errors.New("the answer is over the limit of 1 MiB")
	}
	return json.Unmarshal(body, into)
}
