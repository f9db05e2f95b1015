#include "export/bookmark.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/timestamp.h"

#define HEADING "pmud-cursor-1"
#define BLANKS " \t\r\n"
/* Runs that have left the store are remembered, in case it is put back, until there are so many. */
#define SPANS_KEPT 4096

void bookmark_deinit(struct bookmark *bookmark)
{
	window_set_deinit(&bookmark->done);
	ledger_deinit(&bookmark->ledger);
	hashmap_deinit(&bookmark->spent);
}

/* ---- As text: the heading, then lines of a run and two numbers, then "end" ---- */

static bool parse_number(char **rest, int64_t *ret)
{
	uint64_t number = 0;
	int r = parse_unsigned(strtok_r(NULL, BLANKS, rest) ?: "", 0, INT64_MAX, &number, NULL);

	*ret = (int64_t)number;
	return r >= 0;
}

static bool parse_line(const char *word, char **rest, struct run_id *run, int64_t *a, int64_t *b)
{
	return word && run_id_parse(word, run) && parse_number(rest, a) && parse_number(rest, b);
}

int bookmark_parse(struct bookmark *bookmark, char *text, struct error *err)
{
	size_t mark = byte_order_mark_length(text);
	char *rest = NULL;
	const char *word = strtok_r(text + mark, BLANKS, &rest);
	struct window_span span;

	if (!word)
		return 0;

	bool sound = streq(word, HEADING) &&
		     parse_line(strtok_r(NULL, BLANKS, &rest), &rest, &bookmark->run,
				&bookmark->created, &bookmark->serial);

	while (sound && !streq(word = strtok_r(NULL, BLANKS, &rest) ?: "", "end")) {
		sound = parse_line(word, &rest, &span.run, &span.first, &span.last) &&
			span.first <= span.last;
		if (sound && !window_set_add(&bookmark->done, span))
			return error_oom(err);
	}
	window_set_settle(&bookmark->done);
	return sound && !strtok_r(NULL, BLANKS, &rest) ? 0 : -EBADMSG;
}

static void write_line(FILE *file, struct run_id run, int64_t a, int64_t b)
{
	fprintf(file, "%s %" PRId64 " %" PRId64 "\n", run_id_format(run).text, a, b);
}

void bookmark_write(const struct bookmark *bookmark, FILE *file)
{
	fputs(HEADING "\n", file);
	write_line(file, bookmark->run, bookmark->created, bookmark->serial);
	for (size_t i = 0; i < bookmark->done.count; i++) {
		const struct window_span *span = &bookmark->done.spans[i];

		write_line(file, span->run, span->first, span->last);
	}
	fputs("end\n", file);
}

/* ---- Against a source ---- */

/* A part of a window goes by the run that brought it, since other parts may follow. */
static struct window_span span_of(const struct ledger_entry *entry)
{
	struct window_span span = entry->windows;

	if (entry->partial)
		span.run = entry->run;
	return span;
}

int bookmark_apply(struct bookmark *bookmark, struct source *source, struct error *err)
{
	int r = source_ledger(source, &bookmark->ledger, err);

	if (r < 0)
		return r;
	bookmark->spent = hashmap_make(sizeof(int64_t), sizeof(int64_t), HASHMAP_LIMIT_MAX);
	LEDGER_FOREACH(entry, &bookmark->ledger)
		if ((window_set_overlaps(&bookmark->done, entry->windows) ||
		     window_set_overlaps(&bookmark->done, span_of(entry))) &&
		    !hashmap_ensure(&bookmark->spent, &entry->block, NULL))
			return error_oom(err);
	source_skip(source, &bookmark->spent);
	return 0;
}

static struct formatted format_second(int64_t usec)
{
	return format_timestamp(usec / USEC_PER_SEC * USEC_PER_SEC, true);
}

bool bookmark_is_new(const struct bookmark *bookmark)
{
	return run_id_equal(&bookmark->run, &(struct run_id){ 0 });
}

bool bookmark_is_reached(const struct bookmark *bookmark)
{
	LEDGER_FOREACH(entry, &bookmark->ledger)
		if (run_id_equal(&entry->run, &bookmark->run) &&
		    MAX(entry->created, 0) == bookmark->created)
			return bookmark->ledger.last_serial >= bookmark->serial;
	return bookmark_is_new(bookmark);
}

/* The daemon's oldest windows expire first, so a serial that is missing before them has expired. */
int64_t bookmark_expired_until(const struct bookmark *bookmark)
{
	const struct ledger_entry *oldest = NULL;
	int64_t imported = 0;

	LEDGER_FOREACH(entry, &bookmark->ledger)
		if (entry->of_daemon && (!oldest || entry->first_serial < oldest->first_serial))
			oldest = entry;
	if (!oldest || bookmark_is_new(bookmark))
		return 0;
	LEDGER_FOREACH(entry, &bookmark->ledger)
		imported += entry->first_serial > bookmark->serial &&
			    entry->first_serial < oldest->first_serial;
	return oldest->first_serial - 1 - bookmark->serial > imported ? oldest->time.start : 0;
}

static void tell_of_expiry(const struct bookmark *bookmark, const struct notifier *notifier,
			   int64_t since)
{
	int64_t until = bookmark_expired_until(bookmark);

	if (!bookmark_is_reached(bookmark))
		notify(notifier,
		       "The store no longer reaches back to the cursor: it was replaced, or that history expired. What had not been exported of it is missing.");
	else if (until != 0 && until > since)
		notify(notifier,
		       "Samples from before %s expired before they were exported; export more often, or raise MaxAge= and MaxSize=.",
		       format_second(until).text);
}

static bool add_done(struct bookmark *bookmark, const struct window_set *windows)
{
	for (size_t i = 0; i < windows->count; i++)
		if (!window_set_add(&bookmark->done, windows->spans[i]))
			return false;
	window_set_settle(&bookmark->done);
	return true;
}

/* Passes what a tier has before the range's end, and widens `missed` by what lay in the range. */
static bool pass_tier(struct bookmark *bookmark, enum tier tier, struct interval range,
		      struct interval *missed)
{
	CLEANUP(window_set_deinit) struct window_set passed = { 0 };
	struct window_set *done = &bookmark->done;

	LEDGER_FOREACH(entry, &bookmark->ledger) {
		if (entry->tier != tier || entry->time.end > range.end ||
		    window_set_covers(done, span_of(entry)) ||
		    window_set_covers(done, entry->windows))
			continue;
		if (!window_set_add(&passed, span_of(entry)))
			return false;
		if (entry->time.start >= range.start)
			*missed = (struct interval){ MIN(missed->start, entry->time.start),
						     MAX(missed->end, entry->time.end) };
	}
	return add_done(bookmark, &passed);
}

/* The finest tier comes first, since it tells best when that was. */
static bool pass_missed(struct bookmark *bookmark, struct interval range,
			const struct notifier *notifier)
{
	struct interval missed = { INT64_MAX, INT64_MIN };

	for (enum tier tier = 0; tier < N_TIERS; tier++)
		if (!pass_tier(bookmark, tier, range, &missed))
			return false;
	if (missed.start < missed.end)
		notify(notifier,
		       "Some samples between %s and %s are left out: their windows expired before they were exported; export more often, or raise DetailAge= and MaxSize=.",
		       format_second(missed.start).text, format_second(missed.end).text);
	return true;
}

static bool forget_departed(struct bookmark *bookmark)
{
	CLEANUP(window_set_deinit) struct window_set present = { 0 };
	struct window_set *done = &bookmark->done;
	size_t kept = 0;

	LEDGER_FOREACH(entry, &bookmark->ledger)
		if (!window_set_add(&present, entry->windows) ||
		    !window_set_add(&present, span_of(entry)))
			return false;
	window_set_settle(&present);
	for (size_t i = 0; i < done->count; i++)
		if (window_set_overlaps(&present, done->spans[i]))
			done->spans[kept++] = done->spans[i];
	done->count = kept;
	return true;
}

static void note_position(struct bookmark *bookmark)
{
	const struct ledger_entry *latest = NULL;

	bookmark->serial = MAX(bookmark->ledger.last_serial, 0);
	LEDGER_FOREACH(entry, &bookmark->ledger) {
		if (!latest || entry->first_serial >= latest->first_serial)
			latest = entry;
		if (entry->of_daemon && !window_set_overlaps(&bookmark->done, entry->windows))
			bookmark->serial = MIN(bookmark->serial, entry->first_serial - 1);
	}
	bookmark->run = latest ? latest->run : (struct run_id){ 0 };
	bookmark->created = latest ? MAX(latest->created, 0) : 0;
}

bool bookmark_pass(struct bookmark *bookmark, const struct window_set *windows)
{
	if (!add_done(bookmark, windows) ||
	    (bookmark->done.count > SPANS_KEPT && !forget_departed(bookmark)))
		return false;
	note_position(bookmark);
	return true;
}

int bookmark_advance(struct bookmark *bookmark, const struct source *source, struct interval range,
		     struct error *err)
{
	const struct notifier *notifier = source_notifier(source);
	const int64_t *blocks;
	size_t count = source_scanned_blocks(source, &blocks);

	tell_of_expiry(bookmark, notifier, range.start);
	for (size_t i = 0; i < count; i++) {
		struct ledger_block block = ledger_find(&bookmark->ledger, blocks[i]);

		if (block.count == 0)
			return error_set(
				err, -EBADMSG,
				"A block does not say which windows it counts; check the store with `pmuctl verify`");
		LEDGER_FOREACH(entry, &block)
			if (!window_set_add(&bookmark->done, span_of(entry)))
				return error_oom(err);
	}
	window_set_settle(&bookmark->done);
	if (!pass_missed(bookmark, range, notifier) ||
	    !bookmark_pass(bookmark, &(struct window_set){ 0 }))
		return error_oom(err);
	return 0;
}
