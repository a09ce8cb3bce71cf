package infra

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager/types"
	"golang.org/x/time/rate"
)

// Secrets stores and removes Secrets Manager secrets, and never reads a value.
// It is safe for concurrent use.
type Secrets struct {
	client *secretsmanager.Client
	// The calls are few, so all share one limiter, which is set below the lowest of AWS's limits.
	calls *rate.Limiter
}

// NewSecrets returns a client of Secrets Manager.
func NewSecrets(cfg aws.Config) *Secrets {
	return &Secrets{
		client: secretsmanager.NewFromConfig(cfg, func(o *secretsmanager.Options) { o.Retryer = newRetryer() }),
		calls:  bucketUnder(50, 50),
	}
}

func secretsCall[In, Out any](ctx context.Context, s *Secrets, call func(context.Context, In, ...func(*secretsmanager.Options)) (Out, error), in In) (Out, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := s.calls.Wait(ctx); err != nil {
		var none Out
		return none, err
	}
	return call(ctx, in)
}

// Find returns the ARN of the secret with this name, or "", and whether it is being deleted.
func (s *Secrets) Find(ctx context.Context, name string) (arn string, deleting bool, err error) {
	out, err := secretsCall(ctx, s, s.client.DescribeSecret, &secretsmanager.DescribeSecretInput{SecretId: &name})
	if has[*types.ResourceNotFoundException](err) {
		return "", false, nil
	}
	if err != nil {
		return "", false, secretsFailed("DescribeSecret", err)
	}
	return aws.ToString(out.ARN), out.DeletedDate != nil, nil
}

// Create returns the new secret's ARN, or "" if the name is taken, even by a secret that is being deleted.
func (s *Secrets) Create(ctx context.Context, name, description, value string) (arn string, err error) {
	out, err := secretsCall(ctx, s, s.client.CreateSecret, &secretsmanager.CreateSecretInput{Name: &name, Description: &description, SecretString: &value})
	if has[*types.ResourceExistsException](err) || secretBeingDeleted(err) {
		return "", nil
	}
	if err != nil {
		return "", secretsFailed("CreateSecret", err)
	}
	return aws.ToString(out.ARN), nil
}

// List returns, by name, the ARNs of the secrets whose names begin with prefix and that are not being deleted.
func (s *Secrets) List(ctx context.Context, prefix string) (map[string]string, error) {
	in := &secretsmanager.ListSecretsInput{
		Filters:    []types.Filter{{Key: types.FilterNameStringTypeName, Values: []string{prefix}}},
		MaxResults: aws.Int32(pageSize),
	}
	secrets, err := allPages("list secrets", func(token *string) ([]types.SecretListEntry, *string, error) {
		in.NextToken = token
		out, err := secretsCall(ctx, s, s.client.ListSecrets, in)
		if err != nil {
			return nil, nil, secretsFailed("ListSecrets", err)
		}
		return out.SecretList, out.NextToken, nil
	})
	if err != nil {
		return nil, err
	}
	arns := map[string]string{}
	for _, secret := range secrets {
		// The caller may delete what is listed, so AWS's filter is checked again here.
		if name := aws.ToString(secret.Name); strings.HasPrefix(name, prefix) && secret.DeletedDate == nil {
			arns[name] = aws.ToString(secret.ARN)
		}
	}
	return arns, nil
}

// Delete removes a secret with no recovery window. Its name stays taken for a while.
func (s *Secrets) Delete(ctx context.Context, arn string) error {
	_, err := secretsCall(ctx, s, s.client.DeleteSecret, &secretsmanager.DeleteSecretInput{SecretId: &arn, ForceDeleteWithoutRecovery: aws.Bool(true)})
	if err != nil && !has[*types.ResourceNotFoundException](err) && !secretBeingDeleted(err) {
		return secretsFailed("DeleteSecret", err)
	}
	return nil
}

func secretBeingDeleted(err error) bool {
	return has[*types.InvalidRequestException](err) && containsAny(words(err), "for deletion", "was deleted")
}

func secretsFailed(operation string, err error) error {
	if classify(err) == classInvalid {
		return failed("Secrets Manager "+operation, err)
	}
	return checkFailed("Secrets Manager "+operation, "secretsmanager:"+operation, "", err)
}
