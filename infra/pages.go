package infra

import (
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
)

const (
	pageSize = 100
	// maxPages allows a million items. A longer list is taken to be endless.
	maxPages = 10_000
)

// eachPage calls read with each page's token, nil at first, until it returns none.
// The SDK's paginators follow a repeated token for ever, or take it for the end of a whole list.
func eachPage(action string, read func(token *string) (next *string, err error)) error {
	var token *string
	for range maxPages {
		next, err := read(token)
		if err != nil || aws.ToString(next) == "" {
			return err
		}
		if *next == aws.ToString(token) {
			break
		}
		token = next
	}
	return fmt.Errorf("%s: the pages do not end", action)
}
