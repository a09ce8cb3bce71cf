package infra

import (
	"context"
	"encoding/base64"
	"errors"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecr"
)

// ECR gives logins for Elastic Container Registry. It is safe for concurrent use.
type ECR struct{ client *ecr.Client }

// NewECR returns a client for every Region.
func NewECR(cfg aws.Config) *ECR {
	return &ECR{ecr.NewFromConfig(cfg, func(o *ecr.Options) { o.Retryer = newRetryer() })}
}

// Login returns this process's credentials for the registries of a Region.
func (e *ECR) Login(ctx context.Context, region string) (username, password string, expires time.Time, err error) {
	out, err := within(ctx, callTimeout, e.client.GetAuthorizationToken, &ecr.GetAuthorizationTokenInput{}, func(o *ecr.Options) { o.Region = region })
	if err != nil {
		return "", "", time.Time{}, checkFailed("log in to ECR in "+region, "ecr:GetAuthorizationToken", "check the Region in the image's name", err)
	}
	for _, data := range out.AuthorizationData {
		token, err := base64.StdEncoding.DecodeString(aws.ToString(data.AuthorizationToken))
		if username, password, ok := strings.Cut(string(token), ":"); err == nil && ok {
			return username, password, aws.ToTime(data.ExpiresAt), nil
		}
	}
	return "", "", time.Time{}, errors.New("log in to ECR in " + region + ": the answer holds no usable token")
}
