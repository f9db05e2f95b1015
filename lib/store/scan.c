/*
 * Reads the blocks of a span. A dictionary that is damaged part of the way still serves the blocks
 * that were written before the damage: every id is checked, and the others refer past its end.
 */
#include "store/scan.h"

#include <inttypes.h>

#include "store/codec.h"
#include "store/reader.h"

/* Of a table's `data` column. */
struct blob_source {
	const char *table;
	sqlite3_blob *blob;
};

struct scan {
	struct database *db;
	const struct notifier *notifier;
	struct hashmap *warned; /* may be NULL */
	struct plan plan;
	store_visit_fn visit;
	void *userdata;
	struct error *err;

	struct codec codec;
	struct buffer bytes;
	struct blob_source chunks;
	struct blob_source blocks;

	/* The segment being read. */
	int64_t segment;
	struct dictionary dictionary;
	unsigned kinds; /* those that it has */
	struct block block;
	struct stored_block stored;
	uint64_t skipped;
};

static void scan_deinit(struct scan *scan)
{
	sqlite3_blob_close(scan->chunks.blob);
	sqlite3_blob_close(scan->blocks.blob);
	plan_deinit(&scan->plan);
	codec_deinit(&scan->codec);
	buffer_deinit(&scan->bytes);
	dictionary_deinit(&scan->dictionary);
	block_deinit(&scan->block);
}

static int blob_failed(struct scan *scan, struct blob_source *source, int result)
{
	/* A bad sector costs its block, as other damage does, and must not stop rollups for good.
	 */
	bool bad_sector = sqlite3_extended_errcode(scan->db->handle) == SQLITE_IOERR_CORRUPTFS;
	int r = database_error(scan->db, bad_sector ? SQLITE_CORRUPT : result, scan->err);

	/* A handle is of no use after an error. */
	sqlite3_blob_close(TAKE_PTR(source->blob));
	return r;
}

/* Gives scan->bytes the blob's bytes up to `end`; those before `start` only if it has them. */
static int read_part(struct scan *scan, struct blob_source *source, size_t start, size_t end)
{
	start = MAX(start, scan->bytes.size);
	if (end <= start)
		return 0;
	if (end > (size_t)sqlite3_blob_bytes(source->blob))
		return -EBADMSG;
	if (!buffer_extend(&scan->bytes, end - scan->bytes.size))
		return -ENOMEM;

	int result = sqlite3_blob_read(source->blob, scan->bytes.data + start, end - start, start);

	return result == SQLITE_OK ? 0 : blob_failed(scan, source, result);
}

/* Reads only the wanted sections, which spares most pages of a large block. */
static int read_sections(struct scan *scan, struct blob_source *source, int64_t id,
			 unsigned sections)
{
	int result = source->blob ? sqlite3_blob_reopen(source->blob, id)
				  : sqlite3_blob_open(scan->db->handle, "main", source->table,
						      "data", id, 0, &source->blob);
	size_t start = 0, end = 0;

	if (result != SQLITE_OK)
		return blob_failed(scan, source, result);
	scan->bytes.size = 0;

	int r = read_part(scan, source, 0, MIN(sqlite3_blob_bytes(source->blob), CODEC_HEADER_MAX));

	for (unsigned bit = 1; r >= 0 && bit <= sections; bit <<= 1, start = end) {
		r = codec_measure(scan->segment, scan->bytes.data, scan->bytes.size, bit, &end);
		if (r >= 0 && (sections & bit) && end > start)
			r = read_part(scan, source, start, end);
	}
	return r;
}

/* Strings matter only as far as other entries refer to them, so totals need few chunks. */
static int load_dictionary(struct scan *scan, unsigned kinds)
{
	struct database *db = scan->db;
	AUTO_FINALIZE sqlite3_stmt *row = NULL;
	int64_t last = INT64_MAX;
	int r = database_run(
		db, "SELECT max(id) FROM chunks WHERE segment = ?1 AND kinds & ?2",
		PARAMETERS(SQL_INTEGER(scan->segment), SQL_INTEGER(kinds & ~KIND_BIT(KIND_STRING))),
		&last, scan->err);

	if (r >= 0 || r == -EBADMSG)
		r = database_prepare(
			db, "SELECT id FROM chunks WHERE segment = ?1 AND id <= ?2 ORDER BY id",
			PARAMETERS(SQL_INTEGER(scan->segment), SQL_INTEGER(last)), &row, scan->err);
	while (r >= 0 && (r = database_step(db, row, scan->err)) > 0) {
		r = read_sections(scan, &scan->chunks, sqlite3_column_int64(row, 0), kinds);
		if (r >= 0)
			r = codec_decode_chunk(&scan->codec, scan->segment, scan->bytes.data,
					       scan->bytes.size, kinds, &scan->dictionary);
	}
	if (r == -ENOMEM)
		return error_oom(scan->err);
	return r;
}

int scan_dictionary(struct database *db, int64_t segment, struct dictionary *ret, struct error *err)
{
	CLEANUP(scan_deinit)
	struct scan scan = { .db = db, .err = err, .chunks.table = "chunks", .segment = segment };

	dictionary_init(&scan.dictionary);

	int r = load_dictionary(&scan, KIND_BIT(N_KINDS) - 1);

	if (r < 0)
		return r;
	*ret = scan.dictionary;
	dictionary_init(&scan.dictionary);
	return 0;
}

static int need_kinds(struct scan *scan, unsigned kinds)
{
	unsigned missing = kinds & ~scan->kinds;

	if (missing == 0)
		return 0;
	scan->kinds |= missing;
	scan->stored.new_dictionary = true;

	int r = load_dictionary(scan, missing);

	return r == -EBADMSG ? 0 : r;
}

static int decode_block(struct scan *scan, unsigned sections)
{
	return codec_decode_block(&scan->codec, scan->segment, scan->bytes.data, scan->bytes.size,
				  sections, &scan->dictionary, &scan->block);
}

static int read_block(struct scan *scan, int64_t id, const struct listing *listed,
		      unsigned sections, unsigned kinds)
{
	struct sieve *sieve = scan->codec.sieve;
	struct block *block = &scan->block;
	int r = need_kinds(scan, kinds);

	block_clear(block);
	if (r >= 0)
		r = read_sections(scan, &scan->blocks, id, sections | 1);
	if (r >= 0)
		r = decode_block(scan, sections & TABLE_BIT(TABLE_TOTALS));
	if (r >= 0 && (block->start != listed->time.start || block->end != listed->time.end))
		return -EBADMSG;
	if (r >= 0 && sieve)
		r = sieve->prepare(sieve->userdata, &scan->stored, scan->err);
	if (r >= 0)
		r = decode_block(scan, sections & ~TABLE_BIT(TABLE_TOTALS));
	return r == -ENOMEM ? error_oom(scan->err) : r;
}

static int hand_over(struct scan *scan, const struct listing *listed)
{
	struct stored_block stored = scan->stored;

	stored.first_serial = listed->serials.first;
	stored.last_serial = listed->serials.last;
	scan->stored.new_dictionary = false;
	return scan->visit(scan->userdata, &stored, scan->err);
}

static unsigned outline_sections(enum outline_parts parts)
{
	if (parts == OUTLINE_FUNCTIONS)
		return 1U << SECTION_FUNCTIONS;
	return parts == OUTLINE_NOTHING ? 0 : SECTIONS_OF_OUTLINE;
}

static unsigned row_sections(const struct store_selection *selection)
{
	unsigned sections = selection->tables & TABLES_ALL;

	if (selection->stacks_only)
		return sections & (SECTIONS_OF_STACKS | TABLE_BIT(TABLE_ADDRESSES));
	if (sections & TABLE_BIT(TABLE_SAMPLES))
		sections |= 1U << SECTION_SIDE_SAMPLES;
	return sections | outline_sections(selection->outline);
}

/* The rows also stand in for an outline that is damaged. */
static int visit_outline(struct scan *scan, int64_t id, const struct listing *listed)
{
	const struct store_selection *selection = &scan->plan.selection;

	if (listed->tier == TIER_WINDOW || !selection->stacks_only ||
	    selection->outline == OUTLINE_NOTHING)
		return STORE_NEEDS_ROWS;

	int r = read_block(scan, id, listed,
			   TABLE_BIT(TABLE_TOTALS) | outline_sections(selection->outline),
			   codec_kinds_for(selection->tables) & ~KIND_BIT(KIND_STACK));

	if (r == -EBADMSG || (r >= 0 && scan->block.outline.count == 0))
		return STORE_NEEDS_ROWS;
	return r < 0 ? r : hand_over(scan, listed);
}

static int visit_block(struct scan *scan, int64_t id, const struct listing *listed)
{
	const struct store_selection *selection = &scan->plan.selection;
	int r = visit_outline(scan, id, listed);

	if (r != STORE_NEEDS_ROWS)
		return r;
	r = read_block(scan, id, listed, row_sections(selection),
		       codec_kinds_for(selection->tables));
	if (r == -EBADMSG) {
		scan->skipped++;
		plan_untake(&scan->plan, listed);
		return 0;
	}
	return r < 0 ? r : hand_over(scan, listed);
}

static void warn(struct scan *scan, bool unlisted)
{
	bool first = false;

	if (scan->warned && hashmap_ensure(scan->warned, &scan->segment, &first) && !first)
		return;
	if (unlisted)
		notify(scan->notifier,
		       "%s: segment %" PRId64 " is damaged; some of its samples are left out",
		       scan->db->path, scan->segment);
	else
		notify(scan->notifier,
		       "%s: left out %" PRIu64 " damaged block%s of segment %" PRId64,
		       scan->db->path, scan->skipped, scan->skipped == 1 ? "" : "s", scan->segment);
}

/* From the columns after the first. */
static void read_extent(sqlite3_stmt *row, struct listing *listing)
{
	listing->time =
		(struct interval){ sqlite3_column_int64(row, 1), sqlite3_column_int64(row, 2) };
	listing->serials =
		(struct serials){ sqlite3_column_int64(row, 3), sqlite3_column_int64(row, 4) };
}

/* Fresh pages for each segment would cost as much as decoding into them. */
static void forget_dictionary(struct dictionary *dictionary)
{
	pool_deinit(&dictionary->strings);
	for (enum kind kind = 0; kind < N_KINDS; kind++)
		hashmap_truncate(&dictionary->entries[kind], 0);
}

/* Every block is listed, so that one which has gone missing is noticed. */
static int scan_segment(struct scan *scan, struct listing listing, int64_t n_blocks)
{
	const struct hashmap *skipped = scan->plan.selection.skipped;
	AUTO_FINALIZE sqlite3_stmt *row = NULL;
	int r = database_prepare(scan->db,
				 "SELECT id, start_time, end_time, first_serial, last_serial"
				 " FROM blocks WHERE segment = ?1 ORDER BY id",
				 PARAMETERS(SQL_INTEGER(scan->segment)), &row, scan->err);

	if (r < 0)
		return r;
	forget_dictionary(&scan->dictionary);
	scan->kinds = 0;
	for (; (r = database_step(scan->db, row, scan->err)) > 0; n_blocks--) {
		scan->stored.id = sqlite3_column_int64(row, 0);
		if (skipped && hashmap_find(skipped, &scan->stored.id))
			continue;
		read_extent(row, &listing);
		r = plan_take(&scan->plan, &listing);
		if (r < 0)
			return error_oom(scan->err);
		if (r == 0)
			continue;
		r = visit_block(scan, scan->stored.id, &listing);
		if (r < 0)
			return r;
	}
	if (r < 0 && r != -EBADMSG)
		return r;
	if (n_blocks > 0 || scan->skipped > 0)
		warn(scan, n_blocks > 0);
	return 0;
}

int scan_blocks(const struct scan_request *request, store_visit_fn visit, void *userdata,
		struct error *err)
{
	const struct store_selection *selection = &request->selection;
	CLEANUP(scan_deinit)
	struct scan scan = {
		.db = request->db,
		.notifier = request->notifier,
		.warned = request->warned,
		.plan = { .selection = *selection, .only = request->only },
		.visit = visit,
		.userdata = userdata,
		.err = err,
		.codec.sieve = selection->sieve,
		.chunks.table = "chunks",
		.blocks.table = "blocks",
	};
	AUTO_FINALIZE sqlite3_stmt *row = NULL;

	dictionary_init(&scan.dictionary);
	block_init(&scan.block, BLOCK_ROWS_MAX);

	int r = plan_start(&scan.plan, scan.db, err);

	if (r >= 0)
		r = database_prepare(
			scan.db,
			"SELECT id, start_time, end_time, first_serial, last_serial, tier, kind, blocks,"
			" thinned FROM segments WHERE end_time > ?1 AND start_time < ?2 AND ?1 < ?2"
			" ORDER BY tier DESC, id",
			PARAMETERS(SQL_INTEGER(selection->since), SQL_INTEGER(selection->until)),
			&row, err);
	while (r >= 0 && (r = database_step(scan.db, row, err)) > 0) {
		uint64_t tier = sqlite3_column_int64(row, 5);
		struct listing listing = {
			.tier = tier,
			.of_daemon = sqlite3_column_int64(row, 6) == RUN_DAEMON,
			.thinned = sqlite3_column_int(row, 8),
		};

		read_extent(row, &listing);
		scan.segment = sqlite3_column_int64(row, 0);
		scan.skipped = 0;
		scan.stored = (struct stored_block){
			.block = &scan.block,
			.dictionary = &scan.dictionary,
			.new_dictionary = true,
			.sifted = selection->sieve,
			.tier = tier,
		};
		if (request->thinned_only && !listing.thinned)
			continue;
		if (tier >= N_TIERS)
			warn(&scan, true);
		else if (plan_wants(&scan.plan, &listing))
			r = scan_segment(&scan, listing, sqlite3_column_int64(row, 7));
	}
	return r;
}

int store_scan(struct store_reader *reader, const struct store_selection *selection,
	       store_visit_fn visit, void *userdata, struct error *err)
{
	struct scan_request request = {
		.db = &reader->db,
		.selection = *selection,
		.notifier = &reader->notifier,
		.warned = &reader->warned,
	};
	int r = scan_blocks(&request, visit, userdata, err);

	return r < 0 ? r : reader_check_snapshot(reader, err);
}
