package ebs

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"moorage.dev/moorage/internal/cloud"
)

var _ cloud.Tagger = (*Provider)(nil)

// SetTags implements cloud.Tagger.
func (p *Provider) SetTags(ctx context.Context, id cloud.DiskID, tags map[string]string) error {
	const op = "CreateTags"
	if err := checkDiskID(op, id); err != nil {
		return err
	}
	input := &ec2.CreateTagsInput{Resources: []string{string(id)}}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		input.Tags = append(input.Tags, types.Tag{Key: new(key), Value: new(tags[key])})
	}
	_, err := callEC2(ctx, p, p.mutations, op, p.api.CreateTags, input)
	return err
}

func tagCommand(id cloud.DiskID, tags map[string]string) string {
	words := []string{"aws ec2 create-tags --resources", string(id), "--tags"}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		words = append(words, fmt.Sprintf("Key=%s,Value=%s", key, tags[key]))
	}
	return strings.Join(words, " ")
}
