package dns

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/digitalocean/godo"
	"github.com/libdns/libdns"

	"github.com/kubepve/kubepve/internal/wait"
)

const (
	requestTimeout = 30 * time.Second
	maxAttempts    = 4
	firstBackoff   = 100 * time.Millisecond
	largestPage    = 200
)

// digitalOcean is a Provider for the address and text records of DigitalOcean's DNS.
type digitalOcean struct {
	// A function, so that printing the provider cannot reach the token.
	domains func() godo.DomainsService
}

func newDigitalOcean(apiURL, token string) (Provider, error) {
	options := []godo.ClientOpt{godo.SetRequestHeaders(map[string]string{"Authorization": "Bearer " + token})}
	if apiURL != "" {
		options = append(options, godo.SetBaseURL(strings.TrimSuffix(strings.TrimRight(apiURL, "/"), "/v2")+"/"))
	}
	client, err := godo.New(&http.Client{Timeout: requestTimeout}, options...)
	if err != nil {
		return nil, fmt.Errorf("the DigitalOcean API's URL: %w", err)
	}
	return digitalOcean{domains: func() godo.DomainsService { return client.Domains }}, nil
}

func (d digitalOcean) GetRecords(ctx context.Context, zone string) ([]libdns.Record, error) {
	stored, err := d.list(ctx, zone)
	if err != nil {
		return nil, err
	}
	records := make([]libdns.Record, len(stored))
	for i, r := range stored {
		records[i] = fromGodo(r)
	}
	return records, nil
}

func (d digitalOcean) AppendRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	for i, record := range records {
		// A create that may have arrived is not repeated, as it would make a second record.
		err := retry(ctx, zone, false, func() (*godo.Response, error) {
			_, response, err := d.domains().CreateRecord(ctx, domainOf(zone), toGodo(record.RR()))
			return response, err
		})
		if err != nil {
			return records[:i], err
		}
	}
	return records, nil
}

// SetRecords is not atomic, but it adds and edits before it deletes.
func (d digitalOcean) SetRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	stored, err := d.list(ctx, zone)
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		rr := record.RR()
		i := slices.IndexFunc(stored, func(r godo.DomainRecord) bool {
			return matches(r, libdns.RR{Name: rr.Name, Type: rr.Type, Data: rr.Data})
		})
		if i < 0 {
			_, err = d.AppendRecords(ctx, zone, []libdns.Record{record})
		} else {
			err = retry(ctx, zone, true, func() (*godo.Response, error) {
				_, response, err := d.domains().EditRecord(ctx, domainOf(zone), stored[i].ID, toGodo(rr))
				return response, err
			})
			stored = slices.Delete(stored, i, i+1)
		}
		if err != nil {
			return nil, err
		}
	}
	sets := make([]libdns.Record, len(records))
	for i, record := range records {
		sets[i] = libdns.RR{Name: record.RR().Name, Type: record.RR().Type}
	}
	if _, err := d.deleteMatching(ctx, zone, stored, sets); err != nil {
		return nil, err
	}
	return records, nil
}

func (d digitalOcean) DeleteRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	stored, err := d.list(ctx, zone)
	if err != nil {
		return nil, err
	}
	return d.deleteMatching(ctx, zone, stored, records)
}

func (d digitalOcean) deleteMatching(ctx context.Context, zone string, stored []godo.DomainRecord, patterns []libdns.Record) ([]libdns.Record, error) {
	var deleted []libdns.Record
	for _, r := range stored {
		if !slices.ContainsFunc(patterns, func(p libdns.Record) bool { return matches(r, p.RR()) }) {
			continue
		}
		err := retry(ctx, zone, true, func() (*godo.Response, error) {
			response, err := d.domains().DeleteRecord(ctx, domainOf(zone), r.ID)
			if response != nil && response.StatusCode == http.StatusNotFound {
				return response, nil
			}
			return response, err
		})
		if err != nil {
			return deleted, err
		}
		deleted = append(deleted, fromGodo(r))
	}
	return deleted, nil
}

func (d digitalOcean) list(ctx context.Context, zone string) ([]godo.DomainRecord, error) {
	var all []godo.DomainRecord
	for page, more := 1, true; more; page++ {
		err := retry(ctx, zone, true, func() (*godo.Response, error) {
			records, response, err := d.domains().Records(ctx, domainOf(zone), &godo.ListOptions{Page: page, PerPage: largestPage})
			if err == nil {
				all = append(all, records...)
				more = len(records) > 0 && response.Links != nil && !response.Links.IsLastPage()
			}
			return response, err
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// retry repeats a request that was turned away and, if it is safe to repeat, one that failed.
func retry(ctx context.Context, zone string, repeatable bool, request func() (*godo.Response, error)) error {
	for attempt := 1; ; attempt++ {
		response, err := request()
		if err == nil {
			return nil
		}
		status := 0
		if response != nil {
			status = response.StatusCode
		}
		transient := status == http.StatusTooManyRequests || (repeatable && (status == 0 || status >= 500))
		if !transient || attempt == maxAttempts {
			return explainDigitalOcean(err, status, zone)
		}
		if ended := wait.Sleep(ctx, firstBackoff<<(attempt-1)); ended != nil {
			return errors.Join(err, ended)
		}
	}
}

func explainDigitalOcean(err error, status int, zone string) error {
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("DigitalOcean refuses the token, which needs the domain scopes read, create, update and delete: %w", err)
	case http.StatusNotFound:
		return fmt.Errorf("DigitalOcean has no domain %s in this account; add it, or correct the zone: %w", domainOf(zone), err)
	default:
		return fmt.Errorf("DigitalOcean: %w", err)
	}
}

func domainOf(zone string) string { return strings.TrimSuffix(zone, ".") }

// matches follows libdns: an empty type, TTL or value in the pattern matches any.
func matches(stored godo.DomainRecord, pattern libdns.RR) bool {
	rr := fromGodo(stored).RR()
	if addr, err := netip.ParseAddr(pattern.Data); err == nil && rr.Type != "TXT" {
		pattern.Data = addr.String()
	}
	return strings.EqualFold(rr.Name, pattern.Name) && (pattern.Type == "" || pattern.Type == rr.Type) &&
		(pattern.TTL == 0 || pattern.TTL == rr.TTL) && (pattern.Data == "" || pattern.Data == rr.Data)
}

func fromGodo(r godo.DomainRecord) libdns.Record {
	return typed(libdns.RR{Name: r.Name, Type: r.Type, Data: r.Data, TTL: time.Duration(r.TTL) * time.Second})
}

func toGodo(rr libdns.RR) *godo.DomainRecordEditRequest {
	return &godo.DomainRecordEditRequest{Name: rr.Name, Type: rr.Type, Data: rr.Data, TTL: int(rr.TTL / time.Second)}
}

// typed returns libdns's own type for a record, if it has one.
func typed(rr libdns.RR) libdns.Record {
	if record, err := rr.Parse(); err == nil {
		return record
	}
	return rr
}
