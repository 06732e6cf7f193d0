package cinder

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"moorage.dev/moorage/internal/cloud"
)

var _ cloud.Tagger = (*Provider)(nil)

// SetTags implements cloud.Tagger. It posts to the volume's metadata, because an update of the volume would replace
// all of its metadata.
func (p *Provider) SetTags(ctx context.Context, disk cloud.DiskID, tags map[string]string) error {
	id, ok := canonicalID(disk)
	if !ok {
		return notUUID(setMetadata.op, cloud.DiskNotFound, disk)
	}
	failure := p.session.sendRequest(ctx, setMetadata, func(ctx context.Context, s *services) error {
		//nolint:bodyclose // gophercloud closes the body unless it is asked to keep it.
		_, err := s.cinder.Post(ctx, s.cinder.ServiceURL("volumes", id, "metadata"), map[string]any{"metadata": tags}, nil,
			&gophercloud.RequestOpts{OkCodes: []int{http.StatusOK}})
		return err
	})
	if failure == nil {
		return nil
	}
	if failure.Code == notFound {
		failure.Kind = cloud.DiskNotFound
	}
	return failure
}

func tagCommand(id cloud.DiskID, tags map[string]string) string {
	words := []string{"openstack volume set"}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		words = append(words, "--property", key+"="+tags[key])
	}
	return strings.Join(append(words, string(id)), " ")
}
