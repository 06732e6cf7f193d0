package symptom

import (
	"regexp"
	"slices"
	"strings"
)

// maxLines is the number of lines of a log that the kubelet puts in a termination message.
const maxLines = 80

var (
	absolutePath = regexp.MustCompile(`(?:^|[\s'"(=\x60‘“\[])(/[\w.+@-][\w.+@/-]*)`)
	// program matches the path of a script or a source file, which a line names as the origin of its error.
	program = regexp.MustCompile(`\.(sh|py|go|js|rb|php|c|cc|cpp|rs)$|/s?bin/|entrypoint`)
	// outsideVolumes matches the directories of an image or of the kernel, where volumes are rarely mounted.
	outsideVolumes = regexp.MustCompile(`^/(tmp|dev|proc|sys|etc|run|lib|lib64|usr/lib|root/\.\w+|\.\w+|` +
		`var/(run|tmp|log|cache|lib/(docker|containerd|kubelet|nginx))|opt/bitnami)(/|$)|` +
		`/(node_modules|site-packages)/`)
)

// linesAboutVolumes returns the lines of a log, without those whose paths are all outside any likely volume.
func linesAboutVolumes(message string) []text {
	lines := strings.Split(unescape.Replace(message[max(0, len(message)-maxMessage):]), "\n")
	var kept []text
	for _, line := range lines[max(0, len(lines)-maxLines):] {
		t := newText(line)
		if paths := pathsIn(t); len(paths) == 0 || slices.ContainsFunc(paths, mayBeInVolume) {
			kept = append(kept, t)
		}
	}
	return kept
}

func pathsIn(t text) []string {
	var paths []string
	for _, match := range absolutePath.FindAllStringSubmatch(t.lower, -1) {
		if !program.MatchString(match[1]) {
			paths = append(paths, match[1])
		}
	}
	return paths
}

func mayBeInVolume(path string) bool { return !outsideVolumes.MatchString(path) }

func namesPath(e evidence) bool { return len(pathsIn(e.text)) > 0 }
