// Package forms tests chunked strings and segmented lists on real servers, through the hook and the proxy.
package forms
