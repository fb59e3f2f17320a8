// Command bulk serves the tool of package bulk on its standard streams.
package main

import (
	"log"
	"os"

	"writ/simulation/toolservers/bulk"
)

func main() {
	if err := bulk.ServeStdio(os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}
