package infra

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/smithy-go"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// class is what an error says about its cause.
type class int

const (
	classOutage class = iota
	classThrottled
	classCredentials
	classDenied
	classInvalid
	classFenced
)

const (
	maxMessage      = 1024
	resultThrottled = "throttled"
)

var (
	credentialCodes = []string{
		"ExpiredToken", "ExpiredTokenException", "IncompleteSignature", "IncompleteSignatureException",
		"InvalidClientTokenId", "InvalidSecurity", "InvalidSignatureException", "MissingAuthenticationToken",
		"MissingAuthenticationTokenException", "RequestExpired", "SignatureDoesNotMatch", "UnrecognizedClientException",
	}
	// ECS passes some throttles on under codes that otherwise mean a bad request.
	throttlePhrases = []string{"requestlimitexceeded", "request limit exceeded", "rate exceeded", "too many concurrent attempts"}
	requestID       = regexp.MustCompile(`(?i)[;,]?\s*request ?id: ?[\w-]+`)

	errPaced = errors.New("too many calls are waiting for the ECS rate limit")
)

// settingError is a wrong setting, with its fix.
type settingError string

func (e settingError) Error() string { return string(e) }

// fencedError is a send that the leader's fence forbade.
type fencedError struct{ error }

func (e fencedError) Unwrap() error { return e.error }

// RetryableError tells the SDK not to try again.
func (fencedError) RetryableError() bool { return false }

// callError reads as one plain line and keeps the SDK's error for errors.As.
type callError struct {
	text  string
	cause error
}

func (e *callError) Error() string { return e.text }
func (e *callError) Unwrap() error { return e.cause }

func failed(action string, err error) error {
	return &callError{action + ": " + words(err), err}
}

// checkFailed adds the fix to the error of a start-up check.
func checkFailed(what, permission, settingFix string, err error) error {
	text := what + ": " + strings.TrimSuffix(words(err), ".")
	switch classify(err) {
	case classCredentials:
		text += ": give the process valid AWS credentials (EKS Pod Identity, IRSA or the AWS_* variables)"
	case classDenied:
		text += ": allow " + permission + " in this process's IAM role"
	case classInvalid:
		text += ": " + settingFix
	case classOutage, classThrottled, classFenced:
	}
	return &callError{text, err}
}

// Permanent reports whether an AWS or Kubernetes error comes from a wrong
// setting, credential or permission, which waiting will not mend.
func Permanent(err error) bool {
	if err == nil {
		return false
	}
	class := classify(err)
	return class == classCredentials || class == classDenied || class == classInvalid
}

// Explain turns the error of a call into the reason why a pod waits.
func Explain(err error) task.Problem {
	if err == nil {
		return task.Problem{}
	}
	message := words(err)
	switch classify(err) {
	case classThrottled:
		return task.Problem{Reason: task.ReasonThrottled, Message: message, AccountWide: true}
	case classCredentials:
		return task.Problem{Reason: task.ReasonDenied, Message: message, AccountWide: true}
	case classDenied:
		return task.Problem{Reason: task.ReasonDenied, Message: message}
	case classInvalid:
		problem := explainText(message)
		if code := errorCode(err); code == "ClusterNotFoundException" || code == "BlockedException" {
			problem.AccountWide = true
		}
		return problem
	case classFenced:
		return task.Problem{Reason: task.ReasonUnavailable, Message: message}
	default:
		return task.Problem{Reason: task.ReasonUnavailable, Message: message, AccountWide: !errors.Is(err, context.Canceled)}
	}
}

// DefinitionGone reports whether a launch failed because its task definition
// is inactive or unknown, so that registering it again will help.
func DefinitionGone(result task.LaunchResult) bool {
	return (result.Outcome == task.Rejected || result.Outcome == task.Refused) &&
		result.Problem.Reason == task.ReasonLaunchFailed && saysDefinitionGone(result.Problem.Message)
}

func classify(err error) class {
	var kube apierrors.APIStatus
	switch {
	case has[fencedError](err):
		return classFenced
	case has[settingError](err), has[smithy.InvalidParamsError](err), has[*tls.CertificateVerificationError](err):
		return classInvalid
	case errors.Is(err, errPaced):
		return classThrottled
	case errors.As(err, &kube):
		return classifyStatus(int(kube.Status().Code))
	}
	status, code, text := httpStatus(err), errorCode(err), sdkText(err)
	if _, throttled := retry.DefaultThrottleErrorCodes[code]; throttled || code == "OverLimit" || code == "KmsThrottled" || containsAny(text, throttlePhrases...) {
		return classThrottled
	}
	switch {
	case lacksCredentials(err):
		// The instance metadata service is the SDK's last resort, so its failure means that nothing was set.
		unreachable := has[*url.Error](err) || has[*smithy.CanceledError](err) || status >= 500 || code == "IDPCommunicationError"
		if unreachable && !containsAny(text, "no ec2 imds role") {
			return classOutage
		}
		return classCredentials
	case slices.Contains(credentialCodes, code):
		return classCredentials
	case strings.Contains(code, "AccessDenied"), status/100 == 4 && containsAny(text, "not authorized to perform", "unable to assume"):
		return classDenied
	case containsAny(text, "failed to resolve service endpoint"):
		return classInvalid
	}
	return classifyStatus(status)
}

func classifyStatus(status int) class {
	switch {
	case status == http.StatusTooManyRequests:
		return classThrottled
	case status == http.StatusUnauthorized:
		return classCredentials
	case status == http.StatusForbidden:
		return classDenied
	case status/100 == 4 && status != http.StatusRequestTimeout && status != http.StatusConflict:
		return classInvalid
	}
	return classOutage
}

// launchError says whether a failed RunTask may have started a task.
func launchError(err error, connected bool) task.LaunchResult {
	if conflict, ok := errors.AsType[*types.ConflictException](err); ok {
		if len(conflict.ResourceIds) > 0 {
			return task.LaunchResult{Outcome: task.Launched, ARN: conflict.ResourceIds[0]}
		}
		return task.LaunchResult{Outcome: task.Refused, Problem: explainText(words(err))}
	}
	result := task.LaunchResult{Outcome: task.Unknown, Problem: Explain(err)}
	if status := httpStatus(err); !connected || status/100 == 4 && status != http.StatusRequestTimeout {
		result.Outcome = task.Rejected
	}
	return result
}

func explainFailure(failure types.Failure) task.Problem {
	return explainText(failureWords(failure))
}

// explainText matches fragments, since AWS rewords and repunctuates these refusals.
func explainText(message string) task.Problem {
	problem := task.Problem{Reason: task.ReasonLaunchFailed, Message: message}
	switch {
	case containsAny(message, throttlePhrases...):
		problem.Reason, problem.AccountWide = task.ReasonThrottled, true
	case containsAny(message, "capacity is unavailable"):
		problem.Reason, problem.AccountWide = task.ReasonNoCapacity, true
	case containsAny(message, "reached the limit on the number of"):
		problem.Reason, problem.AccountWide = task.ReasonQuota, true
	case containsAny(message, "insufficientfreeaddresses", "free addresses"):
		problem.Reason = task.ReasonNoAddress
	}
	return problem
}

func isMissing(failure types.Failure) bool {
	return aws.ToString(failure.Reason) == "MISSING"
}

func taskNotFound(err error) bool {
	return has[*types.InvalidParameterException](err) && containsAny(words(err), "task was not found")
}

func definitionNotFound(err error) bool {
	return err != nil && errorCode(err) != "" && classify(err) == classInvalid && saysDefinitionGone(words(err))
}

func saysDefinitionGone(message string) bool {
	return containsAny(message, "taskdefinition", "task definition") &&
		containsAny(message, "inactive", "not found", "does not exist", "unable to describe", "being deleted")
}

// lacksCredentials goes by text because the SDK gives this failure no type.
func lacksCredentials(err error) bool {
	return containsAny(sdkText(err), "get identity:")
}

// resultLabel is the result label of aws_calls_total.
func resultLabel(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case classify(err) == classThrottled:
		return resultThrottled
	case httpStatus(err)/100 == 4:
		return "rejected"
	}
	return "error"
}

// words describes an error without what differs between tries, such as request ids
// and local ports, so that a repeated failure does not rewrite a pod's status.
func words(err error) string {
	text := err.Error()
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		text = api.ErrorCode()
		if text == "UnknownError" {
			text = fmt.Sprintf("HTTP %d", httpStatus(err))
		}
		if message := api.ErrorMessage(); message != "" && message != api.ErrorCode() {
			text += ": " + message
		}
	} else if operation, ok := errors.AsType[*smithy.OperationError](err); ok {
		text = transportWords(operation)
	}
	if lacksCredentials(err) {
		text = "no AWS credentials: " + text
	}
	return tidy(text)
}

func transportWords(err *smithy.OperationError) string {
	if fenced, ok := errors.AsType[fencedError](err); ok {
		return "not sent: " + fenced.Error()
	}
	if containsAny(err.Error(), "no ec2 imds role") {
		return "none are set, and there is no instance role"
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return "cannot resolve " + dns.Name
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return err.ServiceID + " did not answer in time"
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Sprintf("cannot reach %s: %v", err.ServiceID, network.Err)
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Sprintf("no answer from %s: %v", err.ServiceID, request.Err)
	}
	if has[*smithy.DeserializationError](err) {
		return fmt.Sprintf("unreadable answer from %s (HTTP %d)", err.ServiceID, httpStatus(err))
	}
	return err.Err.Error()
}

func failureWords(failure types.Failure) string {
	text := cmp.Or(aws.ToString(failure.Reason), "ECS gave no reason")
	if detail := aws.ToString(failure.Detail); detail != "" {
		text += ": " + detail
	}
	return tidy(text)
}

func tidy(text string) string {
	// A signature error goes on to quote the request, session token included.
	text, _, _ = strings.Cut(text, "The Canonical String")
	text = requestID.ReplaceAllString(text, "")
	return shorten(strings.Join(strings.Fields(text), " "), maxMessage)
}

// shorten cuts text to at most limit bytes of valid UTF-8.
func shorten(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit-len("...")] + "..."
	}
	return strings.ToValidUTF8(text, "")
}

func sdkText(err error) string {
	if operation, ok := errors.AsType[*smithy.OperationError](err); ok {
		return operation.Error()
	}
	return err.Error()
}

func errorCode(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}

// httpStatus is 0 if no answer came.
func httpStatus(err error) int {
	var response interface{ HTTPStatusCode() int }
	if errors.As(err, &response) {
		return response.HTTPStatusCode()
	}
	return 0
}

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func containsAny(text string, lowerCasePhrases ...string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(lowerCasePhrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

// Outdated reports whether the API server refused a write because its object has
// changed or gone. A wrong UID in a patch comes back as Invalid, not Conflict.
func Outdated(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err)
}
