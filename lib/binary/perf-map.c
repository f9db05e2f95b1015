#include "binary/perf-map.h"

#include <ctype.h>
#include <search.h>

#include "base/clock.h"
#include "binary/jit-name.h"

#define CHUNK_BYTES (64 * KIB) /* a longer line is cut */
#define FINGERPRINT_BYTES 4096
/* With the tree's node or the pool's index, and what malloc adds. */
#define RANGE_BYTES 80
#define NAME_BYTES 64

/* One without a name, or of an earlier edition, remembers that other code was there. */
struct range {
	uint64_t start;
	uint64_t end;
	uint64_t since;
	uint32_t name;
	uint32_t edition;
};

struct parser {
	struct perf_map *map;
	const struct perf_map_reading *reading;
	struct buffer name;
};

struct perf_map perf_map_make(void)
{
	return (struct perf_map){ .names = pool_make(SIZE_MAX) };
}

void perf_map_deinit(struct perf_map *map)
{
	tdestroy(TAKE_PTR(map->ranges), free);
	map->n_ranges = 0;
	pool_deinit(&map->names);
}

size_t perf_map_bytes(const struct perf_map *map)
{
	return map->n_ranges * RANGE_BYTES + map->names.bytes.total +
	       (size_t)map->names.index.count * NAME_BYTES;
}

/* ---- Ranges ---- */

static int compare_ranges(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	return (a->start >= b->end) - (a->end <= b->start);
}

static struct range *find_overlap(const struct perf_map *map, const struct range *range)
{
	struct range **found = tfind(range, &map->ranges, compare_ranges);

	return found ? *found : NULL;
}

static bool insert(struct perf_map *map, struct range range)
{
	struct range *copy = malloc(sizeof(*copy));

	if (copy)
		*copy = range;
	if (!copy || !tsearch(copy, &map->ranges, compare_ranges)) {
		free(copy);
		return false;
	}
	map->n_ranges++;
	return true; /* NOLINT(clang-analyzer-unix.Malloc): the tree has it */
}

/* Code that is partly overwritten is gone as a whole. */
static bool overwrite(struct perf_map *map, struct range range, uint64_t written)
{
	bool stored = true;

	for (struct range *found; (found = find_overlap(map, &range));) {
		struct range old = *found;

		tdelete(found, &map->ranges, compare_ranges);
		free(found);
		map->n_ranges--;
		range.since = MAX(range.since, old.name == range.name ? old.since : written);
		if (old.start < range.start)
			stored &= insert(map,
					 (struct range){ .start = old.start, .end = range.start });
		if (old.end > range.end)
			stored &= insert(map, (struct range){ .start = range.end, .end = old.end });
	}
	return stored && insert(map, range);
}

/* Keeping old lines without the newer ones that may replace them would give wrong names. */
static void forget(struct perf_map *map, uint64_t written)
{
	perf_map_deinit(map);
	map->forgotten_at = written;
	map->overflows++;
}

const char *perf_map_find(const struct perf_map *map, uint64_t address, uint64_t time,
			  size_t *ret_size)
{
	struct range key = { .start = address, .end = address + 1 };
	const struct range *range = address < UINT64_MAX ? find_overlap(map, &key) : NULL;

	if (!range || range->name == 0 || range->edition != map->edition ||
	    time < MAX(range->since, map->forgotten_at))
		return NULL;
	return pool_get(&map->names, range->name, ret_size);
}

/* ---- Lines ---- */

static bool take_number(const char **text, uint64_t *ret)
{
	const char *start = *text + strspn(*text, " \t");
	char *end;

	errno = 0;
	*ret = strtoull(start, &end, 16);
	*text = end;
	return isxdigit((uint8_t)*start) && errno == 0 && isblank((uint8_t)*end);
}

/* Returns the label, or NULL if the line tells of no code. */
static const char *parse_range(const char *line, struct range *ret)
{
	uint64_t size;

	line += byte_order_mark_length(line);
	if (!take_number(&line, &ret->start) || !take_number(&line, &size) || size == 0 ||
	    __builtin_add_overflow(ret->start, size, &ret->end))
		return NULL;
	return line + strspn(line, " \t");
}

static void take_line(struct parser *parser, char *line)
{
	struct perf_map *map = parser->map;
	struct range range = { .edition = map->edition };
	const char *label = parse_range(line, &range);

	if (!label)
		return;
	for (char *end = line + strlen(line); end > label && isspace((uint8_t)end[-1]);)
		*--end = '\0';
	parser->name.size = 0;
	jit_name_append(&parser->name, label);
	if (perf_map_bytes(map) > parser->reading->byte_limit)
		forget(map, parser->reading->written);
	if (!parser->name.failed && parser->name.data[0] != '\0')
		range.name = pool_add(&map->names, parser->name.data, parser->name.size);
	if (range.name == POOL_NONE || !overwrite(map, range, parser->reading->written))
		forget(map, parser->reading->written);
}

/* Its name may go on, but what it replaces is already gone. */
static void take_unfinished_line(struct parser *parser, const char *line)
{
	struct range range = { 0 };

	if (parse_range(line, &range) && find_overlap(parser->map, &range) &&
	    !overwrite(parser->map, range, parser->reading->written))
		forget(parser->map, parser->reading->written);
}

/* Returns how many bytes it used up. A NUL follows the chunk. */
static size_t take_chunk(struct parser *parser, char *chunk, size_t size)
{
	struct perf_map *map = parser->map;
	char *line = chunk;

	for (char *end; (end = memchr(line, '\n', chunk + size - line)); line = end + 1) {
		*end = '\0';
		if (!map->mid_line)
			take_line(parser, line);
		map->mid_line = false;
	}
	if (line > chunk)
		return line - chunk;
	if (!map->mid_line && size < CHUNK_BYTES) {
		take_unfinished_line(parser, line);
		return 0;
	}
	if (!map->mid_line)
		take_line(parser, line);
	map->mid_line = true;
	return size;
}

/* ---- The file ---- */

/* Of the first and the last bytes that were read. */
static uint64_t fingerprint(int fd, uint64_t offset)
{
	uint8_t bytes[2 * FINGERPRINT_BYTES];
	ssize_t size = MIN(offset, FINGERPRINT_BYTES);

	if (pread(fd, bytes, size, 0) != size ||
	    pread(fd, bytes + size, size, offset - size) != size)
		return 0;
	return hash_bytes(bytes, 2 * size);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static int read_lines(struct parser *parser, int fd, uint64_t size)
{
	struct perf_map *map = parser->map;
	AUTO_FREE char *chunk = malloc(CHUNK_BYTES + 1);

	if (!chunk)
		return -ENOMEM;
	if (size - map->offset > PERF_MAP_READ_MAX) {
		forget(map, parser->reading->written);
		map->offset = size - PERF_MAP_READ_MAX;
		map->mid_line = true;
	}
	for (size_t used = 1; used > 0 && map->offset < size; map->offset += used) {
		ssize_t count = pread(fd, chunk, MIN(size - map->offset, CHUNK_BYTES), map->offset);

		if (count <= 0)
			return count < 0 ? negative_errno() : -ESTALE;
		chunk[count] = '\0';
		used = take_chunk(parser, chunk, count);
	}
	return 0;
}

int perf_map_update(struct perf_map *map, int fd, const struct stat *file,
		    const struct perf_map_reading *reading)
{
	struct parser parser = { .map = map, .reading = reading };
	bool same_file = is_same_file(file, &map->file);
	bool continues = same_file && fingerprint(fd, map->offset) == map->fingerprint;

	if (continues && file->st_size == map->file.st_size &&
	    timespec_nsec(&file->st_mtim) == timespec_nsec(&map->file.st_mtim))
		return 0;
	if (!continues || reading->is_snapshot || file->st_size <= map->file.st_size) {
		map->edition++;
		map->offset = 0;
		map->mid_line = false;
	}

	int r = read_lines(&parser, fd, file->st_size);

	buffer_deinit(&parser.name);
	map->file = r < 0 ? (struct stat){ 0 } : *file;
	map->fingerprint = fingerprint(fd, map->offset);
	return r;
}
