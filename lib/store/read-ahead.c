#include "store/read-ahead.h"

/* A row's pages skip those of SQLite's own maps. */
#define GAP_MAX (2 * (int64_t)KIB)
#define RUN_MIN (4 * (int64_t)KIB)

static bool holds(const struct read_ahead *ahead, int64_t offset, int size)
{
	return offset >= ahead->start && offset + size <= ahead->start + ahead->size;
}

/* The longer the run, the further it looks ahead. */
static void fill(struct read_ahead *ahead, int64_t offset)
{
	int size = (int)MIN(ahead->run, (int64_t)sizeof(ahead->bytes));

	ahead->start = offset;
	ahead->size = size;
	/* The file's end or a bad sector matters only to the page that is there. */
	if (ahead->real->xRead(ahead->file, ahead->bytes, size, offset) != SQLITE_OK)
		ahead->size = ahead->run = 0;
}

static int read_file(sqlite3_file *file, void *data, int size, sqlite3_int64 offset)
{
	struct read_ahead *ahead = (struct read_ahead *)file->pMethods;
	bool follows = offset >= ahead->last_end && offset - ahead->last_end <= GAP_MAX;

	if (!holds(ahead, offset, size)) {
		if (!follows)
			ahead->run = 0;
		if (ahead->run >= RUN_MIN)
			fill(ahead, offset);
	}
	ahead->run += size;
	ahead->last_end = offset + size;
	if (!holds(ahead, offset, size))
		return ahead->real->xRead(file, data, size, offset);
	memcpy(data, ahead->bytes + (offset - ahead->start), size);
	return SQLITE_OK;
}

void read_ahead_start(struct read_ahead *ahead, const struct database *db)
{
	sqlite3_file *file = database_file(db);

	/* A database in memory has no file. */
	if (!file || !file->pMethods)
		return;
	ahead->file = file;
	ahead->real = file->pMethods;
	ahead->methods = *ahead->real;
	ahead->methods.xRead = read_file;
	file->pMethods = &ahead->methods;
}

void read_ahead_stop(struct read_ahead *ahead)
{
	if (ahead->file)
		TAKE_PTR(ahead->file)->pMethods = ahead->real;
}
