package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	// kubeletVersion follows the slash in the User-Agent, by which servers such as Knative's recognise a probe.
	kubeletVersion = "1.37"
	maxBody        = 10 << 10
	maxHeaders     = 1 << 20
	maxRedirects   = 10
)

var httpClient = &http.Client{
	Transport: &http.Transport{
		// The kubelet checks no certificate and uses no proxy.
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
		ForceAttemptHTTP2: true, DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaders,
	},
	CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if next.URL.Hostname() != via[0].URL.Hostname() {
			return http.ErrUseLastResponse
		}
		if len(via) >= maxRedirects {
			return errors.New("stopped after 10 redirects")
		}
		return nil
	},
}

func (r Runner) get(ctx context.Context, a *channel.HTTPAction, userAgent string) (*http.Response, error) {
	target, err := url.Parse(a.Path)
	if err != nil {
		target = &url.URL{Path: a.Path}
	}
	target.Scheme, target.Host = "http", r.address(a.Endpoint)
	if a.TLS {
		target.Scheme = "https"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	for _, header := range a.Headers {
		request.Header.Add(header[0], header[1])
	}
	if _, given := request.Header["User-Agent"]; !given {
		request.Header.Set("User-Agent", userAgent)
	}
	if _, given := request.Header["Accept"]; !given {
		request.Header.Set("Accept", "*/*")
	} else if request.Header.Get("Accept") == "" {
		request.Header.Del("Accept")
	}
	request.Host = request.Header.Get("Host")
	return httpClient.Do(request)
}

func (r Runner) probeHTTP(ctx context.Context, a *channel.HTTPAction) Result {
	response, err := r.get(ctx, a, "kube-probe/"+kubeletVersion)
	if err != nil {
		return failure("%v", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBody))
	if err != nil {
		return failure("%v", err)
	}
	switch code := response.StatusCode; {
	case code < http.StatusOK || code >= http.StatusBadRequest:
		return failure("HTTP probe failed with statuscode: %d", code)
	case code >= http.StatusMultipleChoices:
		return Result{Warning, "Probe terminated redirects, Response body: " + shownBody(body)}
	}
	return Result{}
}

// shownBody leaves out a body that may have been cut, since the cut could leave a piece of a Secret too short to recognise.
func shownBody(body []byte) string {
	if len(body) == maxBody {
		return "(not shown: it has 10 KiB or more)"
	}
	return string(body)
}

// hookHTTP follows the kubelet: any answer will do, and a server that speaks no TLS is asked again without it.
func (r Runner) hookHTTP(ctx context.Context, a channel.HTTPAction) error {
	const userAgent = "kube-lifecycle/" + kubeletVersion
	response, err := r.get(ctx, &a, userAgent)
	if err == nil {
		return response.Body.Close()
	} else if !errors.Is(err, http.ErrSchemeMismatch) {
		return err
	}
	a.TLS = false
	a.Headers = slices.DeleteFunc(slices.Clone(a.Headers), func(header [2]string) bool { return strings.EqualFold(header[0], "Authorization") })
	response, plainErr := r.get(ctx, &a, userAgent)
	if plainErr != nil {
		return err
	}
	if r.Warn != nil {
		r.Warn("LifecycleHTTPFallback", "request to HTTPS lifecycle hook "+r.address(a.Endpoint)+" got HTTP response, retry with HTTP succeeded")
	}
	return response.Body.Close()
}
