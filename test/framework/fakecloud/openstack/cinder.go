package openstack

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"moorage.dev/moorage/test/framework/fakecloud"
)

const (
	maxMetadataLength = 255
	// backupKey is where a volume's metadata names the backup that has been restored to it.
	backupKey = "src_backup_id"
)

// volumeRequest is the body of a create request. It has no multiattach field, because Cinder also refuses that field.
type volumeRequest struct {
	Name         string
	Size         int
	Metadata     map[string]string
	Zone         string `json:"availability_zone"`
	Type         string `json:"volume_type"`
	Snapshot     string `json:"snapshot_id"`
	SourceVolume string `json:"source_volid"`
	Backup       string `json:"backup_id"`
}

func (c *Cloud) routeCinder(mux *http.ServeMux) {
	const volumes = " /volume/v3/" + ProjectID + "/volumes"
	c.route(mux, Cinder, "POST"+volumes, fakecloud.Create, c.createVolume)
	c.route(mux, Cinder, "GET"+volumes+"/detail", fakecloud.ReadDisks, c.listVolumes)
	c.route(mux, Cinder, "GET"+volumes+"/{volume}", fakecloud.ReadDisks, c.showVolume)
	c.route(mux, Cinder, "DELETE"+volumes+"/{volume}", fakecloud.Delete, c.deleteVolume)
	c.route(mux, Cinder, "POST"+volumes+"/{volume}/metadata", fakecloud.Tag, c.addMetadata)
}

func noVolume(id string) reply {
	return refuse(http.StatusNotFound, "Volume %s could not be found.", id)
}

func badInput(format string, args ...any) reply {
	return refuse(http.StatusBadRequest, "Invalid input received: "+format, args...)
}

// createVolume creates a new volume for every request, even if a volume with the same name exists.
func (c *Cloud) createVolume(r *request) reply {
	want := r.body.Volume
	v := &volume{
		id: uuid.NewString(), name: want.Name, zone: want.Zone, volumeType: want.Type, status: "creating",
		snapshot: want.Snapshot, sourceVolume: want.SourceVolume, size: want.Size, metadata: want.Metadata,
		created: time.Now().Add(c.settings.ClockAhead),
	}
	if v.zone != "" && !slices.Contains(c.volumeZones, v.zone) {
		return refuse(http.StatusBadRequest, "Availability zone '%s' is invalid.", v.zone)
	}
	if refusal, ok := c.inheritFromSource(v); !ok {
		return refusal
	}
	saved, restores := c.backups[want.Backup]
	switch {
	case want.Backup != "" && r.minor < 47:
		return badInput("Additional properties are not allowed ('backup_id' was unexpected)")
	case want.Backup != "" && !restores:
		return refuse(http.StatusNotFound, "Backup %s could not be found.", want.Backup)
	case restores && v.size < saved.size:
		return badInput("Volume size %dGB cannot be smaller than the backup size %dGB.", v.size, saved.size)
	}
	v.zone = cmp.Or(append(append([]string{v.zone}, c.volumeZones...), "nova")...)
	v.volumeType = cmp.Or(v.volumeType, DefaultType)
	var knownType bool
	v.multiAttach, knownType = c.types[v.volumeType]

	for key, value := range v.metadata {
		if key == "" || max(utf8.RuneCountInString(key), utf8.RuneCountInString(value)) > maxMetadataLength {
			return refuse(http.StatusBadRequest, "Invalid metadata size: a key or value is blank or longer than %d characters.",
				maxMetadataLength)
		}
	}
	switch quota := c.settings.VolumeQuota; {
	case !knownType:
		return refuse(http.StatusNotFound, "Volume type with name %s could not be found.", v.volumeType)
	case v.size < 1:
		return badInput("Volume size '%d' must be an integer and greater than 0", v.size)
	case quota > 0 && len(c.volumes) >= quota:
		return refuse(http.StatusRequestEntityTooLarge,
			"VolumeLimitExceeded: Maximum number of volumes allowed (%d) exceeded for quota 'volumes'.", quota)
	}

	c.volumes = append(c.volumes, v)
	c.runLater(step{c.delays.Create, r.stall, func() {
		v.status = "available"
		if r.failLate {
			v.status = "error"
		} else if restores {
			v.metadata = map[string]string{}
			maps.Copy(v.metadata, saved.metadata)
			v.metadata[backupKey] = want.Backup
		}
	}})
	return reply{http.StatusAccepted, object{"volume": v.view()}}
}

// inheritFromSource checks a new volume against its source, and copies from the source what the request did not set.
func (c *Cloud) inheritFromSource(v *volume) (refusal reply, ok bool) {
	var source snapshot
	switch origin := c.volume(v.sourceVolume); {
	case v.snapshot != "":
		source, ok = c.snapshots[v.snapshot]
		if !ok {
			return refuse(http.StatusNotFound, "Snapshot %s could not be found.", v.snapshot), false
		}
	case v.sourceVolume == "":
		return reply{}, true
	case origin == nil:
		return noVolume(v.sourceVolume), false
	case origin.status != "available" && origin.status != "in-use":
		return refuse(http.StatusBadRequest,
			"Invalid volume: Originating volume must be in one of 'available', 'in-use' values"), false
	default:
		source = snapshot{origin.id, origin.zone, origin.size}
	}
	v.zone, v.size = cmp.Or(v.zone, source.zone), cmp.Or(v.size, source.size)
	v.volumeType = cmp.Or(v.volumeType, c.volume(source.volume).volumeType)
	switch {
	case v.size < source.size:
		return badInput("Volume size '%d'GB cannot be smaller than the source's size %dGB.", v.size, source.size), false
	case v.zone != source.zone && !c.settings.CrossZoneCopies:
		return badInput("Volume must be in the same availability zone as the source"), false
	}
	return reply{}, true
}

func (c *Cloud) showVolume(r *request) reply {
	if v := c.volume(r.call.Disk); v != nil {
		return reply{http.StatusOK, object{"volume": v.view()}}
	}
	return noVolume(r.call.Disk)
}

// addMetadata leaves the keys that the request does not name.
func (c *Cloud) addMetadata(r *request) reply {
	v := c.volume(r.call.Disk)
	if v == nil {
		return noVolume(r.call.Disk)
	}
	merged := map[string]string{}
	maps.Copy(merged, v.metadata)
	maps.Copy(merged, r.body.Metadata)
	v.metadata = merged
	return reply{http.StatusOK, object{"metadata": maps.Clone(merged)}}
}

func (c *Cloud) listVolumes(r *request) reply {
	query := r.URL.Query()
	for filter := range query {
		if filter != "name" && filter != "marker" {
			return refuse(http.StatusBadRequest, "Invalid filters %s are found in query options.", filter)
		}
	}
	var rows []object
	for _, v := range c.volumes {
		// The database compares without regard to case.
		if !query.Has("name") || strings.EqualFold(query.Get("name"), v.name) {
			rows = append(rows, v.view())
		}
	}
	return c.page(r, "volumes", rows)
}

func (c *Cloud) deleteVolume(r *request) reply {
	v := c.volume(r.call.Disk)
	if v == nil {
		return noVolume(r.call.Disk)
	}
	hasSnapshot := slices.ContainsFunc(slices.Collect(maps.Values(c.snapshots)),
		func(s snapshot) bool { return s.volume == v.id })
	if hasSnapshot || v.status != "available" && v.status != "error" {
		return refuse(http.StatusBadRequest,
			"Invalid volume: Volume status must be available or error, and must not be attached or have snapshots.")
	}
	v.status = "deleting"
	c.runLater(step{c.delays.Delete, r.stall, func() {
		if r.failLate {
			v.status = "error_deleting"
			return
		}
		c.volumes = slices.DeleteFunc(c.volumes, func(other *volume) bool { return other == v })
	}})
	return reply{status: http.StatusAccepted}
}

// view shows only the attachments that are finished.
func (v *volume) view() object {
	attachments := []object{}
	for _, a := range v.attachments {
		if a.finished {
			attachments = append(attachments, object{"id": v.id, "volume_id": v.id, "server_id": a.server, "device": a.device})
		}
	}
	metadata := map[string]string{}
	maps.Copy(metadata, v.metadata)
	return object{
		"id": v.id, "name": v.name, "status": v.status, "size": v.size, "availability_zone": v.zone,
		"volume_type": v.volumeType, "multiattach": v.multiAttach, "metadata": metadata, "attachments": attachments,
		"snapshot_id": v.snapshot, "source_volid": v.sourceVolume,
		"created_at": v.created.UTC().Format("2006-01-02T15:04:05.000000"),
	}
}
