package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
)

// These ports are below the kernel's ephemeral range, which it uses for outgoing connections and listeners on port 0.
const firstPort, ports = 12000, 16000

var reserved struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreeAddress returns a loopback host:port that stays reserved until this program ends, so a server can be restarted on
// it. It reserves the TCP port by binding the UDP port of the same number. Callers in other processes do the same, so
// no two callers get the same port.
func FreeAddress() (string, error) {
	for range 1000 {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(ports))
		reservation, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		// Check the TCP port by dialing, not by listening: a child forked at this moment would briefly inherit a listener.
		if conn, err := net.Dial("tcp", address); err == nil {
			conn.Close()
			reservation.Close()
			continue
		}
		reserved.Lock()
		reserved.sockets = append(reserved.sockets, reservation)
		reserved.Unlock()
		return address, nil
	}
	return "", errors.New("found no free port on 127.0.0.1")
}

// Get returns the body at url, or an error unless the status is 200.
func Get(ctx context.Context, client *http.Client, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", url, response.Status, body)
	}
	return string(body), err
}

// Answers is a probe for WaitReady that succeeds when url answers 200.
func Answers(client *http.Client, url string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := Get(ctx, client, url)
		return err
	}
}
