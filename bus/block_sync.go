package bus

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"writ/bus/durable"
)

// syncLastBlocks syncs the newest block file of each stream under storeDir. A process that is killed between a write and its fsync
// leaves a message that the server would recover from the page cache and deliver, although a power failure could still lose it.
//
// If rewrite is true, each block is first rewritten in place: after a failed fsync, Linux marks the unwritten pages clean, and
// another fsync would succeed without storing them.
func syncLastBlocks(storeDir string, rewrite bool) error {
	lastBlocksByDir := map[string]int{}
	err := filepath.WalkDir(storeDir, func(path string, _ fs.DirEntry, err error) error {
		blockDir, name := filepath.Split(path)
		if digits, ok := strings.CutSuffix(name, ".blk"); ok {
			if blockNumber, err := strconv.Atoi(digits); err == nil {
				lastBlocksByDir[blockDir] = max(lastBlocksByDir[blockDir], blockNumber)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	for blockDir, blockNumber := range lastBlocksByDir {
		f, err := os.OpenFile(filepath.Join(blockDir, strconv.Itoa(blockNumber)+".blk"), os.O_RDWR, 0)
		if err != nil {
			return err
		}
		if rewrite {
			_, err = io.Copy(io.NewOffsetWriter(f, 0), f)
		}
		if err := errors.Join(err, removeStaleIndex(f), f.Sync(), f.Close(), durable.SyncDir(blockDir)); err != nil {
			return err
		}
	}
	return nil
}

// removeStaleIndex deletes a stream's index file if block ends in zeros, as it may after a torn write, so that the server rescans
// the blocks. The server considers the index current if it records the block's last eight bytes, which are zeros for a block that
// was empty at the time. Such an index would hide every later message.
func removeStaleIndex(block *os.File) error {
	var trailer [8]byte
	info, err := block.Stat()
	if err != nil || info.Size() < int64(len(trailer)) {
		return err
	}
	if _, err := block.ReadAt(trailer[:], info.Size()-int64(len(trailer))); err != nil || trailer != [8]byte{} {
		return err
	}
	if err := os.Remove(filepath.Join(filepath.Dir(block.Name()), "index.db")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
