package dnstest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
)

type wireRecord struct {
	ID   int    `json:"id"`
	Type string `json:"type"`
	Name string `json:"name"`
	Data string `json:"data"`
	TTL  int    `json:"ttl"`
}

func (r Record) wire() wireRecord { return wireRecord{r.id, r.Type, r.Name, r.Data, r.TTL} }

// answer is a status and a body.
type answer struct {
	status int
	body   any
}

func failure(status int, id, message string) answer {
	return answer{status, map[string]string{"id": id, "message": message}}
}

var notFound = failure(http.StatusNotFound, "not_found", "The resource you requested could not be found.")

// DigitalOcean returns the domain records part of DigitalOcean's API for the zone.
func (z *Zone) DigitalOcean(token string) http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(*http.Request) answer{
		"GET /v2/domains/{domain}/records":         z.list,
		"POST /v2/domains/{domain}/records":        z.create,
		"PUT /v2/domains/{domain}/records/{id}":    z.edit,
		"DELETE /v2/domains/{domain}/records/{id}": z.delete,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			a := z.serveAPI(r, token, handle)
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(a.status)
			if a.body != nil {
				_ = json.NewEncoder(w).Encode(a.body)
			}
		})
	}
	return mux
}

func (z *Zone) serveAPI(r *http.Request, token string, handle func(*http.Request) answer) answer {
	z.mu.Lock()
	defer z.mu.Unlock()
	switch {
	case r.Header.Get("Authorization") != "Bearer "+token:
		return failure(http.StatusUnauthorized, "unauthorized", "Unable to authenticate you.")
	case r.PathValue("domain") != z.name:
		return notFound
	case r.Method == http.MethodGet:
		return handle(r)
	}
	fault := z.nextFault()
	if fault == Reject {
		return failure(http.StatusInternalServerError, "server_error", "Unexpected server-side error")
	}
	a := handle(r)
	if fault == LoseReply {
		panic(http.ErrAbortHandler)
	}
	return a
}

func (z *Zone) list(r *http.Request) answer {
	page, _ := strconv.Atoi(r.FormValue("page"))
	size, _ := strconv.Atoi(r.FormValue("per_page"))
	page, size = max(page, 1), min(cmp.Or(max(size, 0), 20), 200)
	records := []wireRecord{}
	for _, record := range z.records[min((page-1)*size, len(z.records)):min(page*size, len(z.records))] {
		records = append(records, record.wire())
	}
	pages := map[string]string{}
	if page*size < len(z.records) {
		link := fmt.Sprintf("http://%s%s?per_page=%d&page=", r.Host, r.URL.Path, size)
		pages["next"], pages["last"] = link+strconv.Itoa(page+1), link+strconv.Itoa((len(z.records)+size-1)/size)
	}
	return answer{http.StatusOK, map[string]any{
		"domain_records": records, "links": map[string]any{"pages": pages}, "meta": map[string]int{"total": len(z.records)},
	}}
}

var invalidRecord = failure(http.StatusUnprocessableEntity, "unprocessable_entity", "The record is invalid.")

func readRecord(r *http.Request) (Record, bool) {
	var in wireRecord
	err := json.NewDecoder(r.Body).Decode(&in)
	record := Record{Name: in.Name, Type: in.Type, Data: in.Data, TTL: cmp.Or(in.TTL, 1800)}
	return record, err == nil && in.Name != "" && in.Type != "" && in.Data != "" && record.TTL >= 30
}

// create stores a second copy of a record that exists, so that a repeated request shows.
func (z *Zone) create(r *http.Request) answer {
	record, ok := readRecord(r)
	if !ok {
		return invalidRecord
	}
	return answer{http.StatusCreated, map[string]any{"domain_record": z.add(record).wire()}}
}

func (z *Zone) indexOf(r *http.Request) int {
	return slices.IndexFunc(z.records, func(record Record) bool { return strconv.Itoa(record.id) == r.PathValue("id") })
}

func (z *Zone) edit(r *http.Request) answer {
	i := z.indexOf(r)
	if i < 0 {
		return notFound
	}
	record, ok := readRecord(r)
	if !ok {
		return invalidRecord
	}
	record.id = z.records[i].id
	z.records[i] = record
	return answer{http.StatusOK, map[string]any{"domain_record": record.wire()}}
}

func (z *Zone) delete(r *http.Request) answer {
	i := z.indexOf(r)
	if i < 0 {
		return notFound
	}
	z.records = slices.Delete(z.records, i, i+1)
	return answer{status: http.StatusNoContent}
}
