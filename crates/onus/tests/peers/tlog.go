// Checks a proof and its checkpoint with Go's own implementation: tlog VERIFIER_KEY PROOF_FILE
package main

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	return value
}

func main() {
	head, signed, _ := strings.Cut(string(must(os.ReadFile(os.Args[2]))), "\n\n")
	opened := must(note.Open([]byte(signed), note.VerifierList(must(note.NewVerifier(os.Args[1])))))
	checkpoint, lines := strings.Split(opened.Text, "\n"), strings.Split(head, "\n")
	var entry struct{ Leaf string }
	must(0, json.Unmarshal(must(base64.StdEncoding.DecodeString(strings.TrimPrefix(lines[1], "extra "))), &entry))
	var proof tlog.RecordProof
	for _, line := range lines[3:] {
		proof = append(proof, must(tlog.ParseHash(line)))
	}
	size := must(strconv.ParseInt(checkpoint[1], 10, 64))
	index := must(strconv.ParseInt(strings.TrimPrefix(lines[2], "index "), 10, 64))
	must(0, tlog.CheckRecord(proof, size, must(tlog.ParseHash(checkpoint[2])), index, tlog.RecordHash([]byte(entry.Leaf))))
}
