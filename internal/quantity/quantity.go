// Package quantity guards Kubernetes's parser of quantities, which works out
// every digit of a value such as 1e-999999999 and cannot be interrupted.
package quantity

import (
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

const maxDigits, maxExponentDigits = 1000, 4

// ErrExtreme says what is wrong with a text for which Extreme holds.
var ErrExtreme = errors.New("a quantity may have 1,000 digits, and four in its exponent; write a plain amount")

// Extreme reports whether text is a quantity that could take long to parse or compare.
func Extreme(text string) bool {
	const digits = "0123456789"
	number := strings.TrimLeft(strings.TrimSpace(text), "+-")
	suffix := strings.TrimLeft(number, digits+".")
	exponent := strings.TrimLeft(suffix, "eEinumkKMGTP+-")
	if strings.TrimLeft(exponent, digits) != "" {
		return false
	}
	return len(number)-len(suffix) > maxDigits || len(strings.TrimLeft(exponent, "0")) > maxExponentDigits
}

// Parse is resource.ParseQuantity for a user's text.
func Parse(text string) (resource.Quantity, error) {
	if Extreme(text) {
		return resource.Quantity{}, ErrExtreme
	}
	return resource.ParseQuantity(text)
}
