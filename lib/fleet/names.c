#include "fleet/names.h"

#include <inttypes.h>

#include "fleet/columns.h"

#define MISSING_MARKER "[missing]"

/* One request for entries of one kind. */
struct fetch {
	struct names *names;
	enum kind kind;
	/* Stacks come sorted, so most of one is in the one before. */
	struct path_step {
		uint64_t frame;
		uint32_t stack;
	} * path;
	size_t depth;
	size_t capacity;
};

void days_print(struct buffer *sql, struct days days)
{
	buffer_print(sql, "day >= toDate(%" PRId64 ") AND day <= toDate(%" PRId64 ")", days.first,
		     days.last);
}

void names_init(struct names *names, struct fleet_client *client)
{
	*names = (struct names){ .client = client };
	dictionary_init(&names->dictionary);
	for (enum kind kind = 0; kind < N_KINDS; kind++) {
		names->known[kind] =
			hashmap_make(sizeof(uint64_t), sizeof(struct name), DICTIONARY_ENTRIES_MAX);
		names->listed[kind] = (struct days){ INT64_MAX, INT64_MIN };
	}
}

void names_deinit(struct names *names)
{
	for (enum kind kind = 0; kind < N_KINDS; kind++)
		hashmap_deinit(&names->known[kind]);
	dictionary_deinit(&names->dictionary);
}

/* ---- Entries here ---- */

static enum kind stored_kind(enum kind kind)
{
	return kind == KIND_FUNCTION ? KIND_FRAME : kind;
}

static union any_record blank_entry(enum kind kind)
{
	union any_record entry;

	memset(&entry, 0, sizeof(entry));
	if (kind == KIND_TASK)
		entry.task.pid = entry.task.tid = entry.task.uid = ID_UNKNOWN;
	return entry;
}

static void set_entry(struct names *names, enum kind kind, uint32_t local,
		      const union any_record *entry)
{
	memcpy(hashmap_at(&names->dictionary.entries[kind], local - 1), entry,
	       kind_layouts[kind].size);
}

/* Different ids have different contents, so the dictionary need not look for an equal entry. */
static struct name *find_or_add(struct names *names, enum kind kind, uint64_t id)
{
	struct hashmap *entries = &names->dictionary.entries[stored_kind(kind)];
	bool added;
	struct name *name = hashmap_ensure(&names->known[kind], &id, &added);

	if (name && (!added || kind == KIND_STACK))
		return name;

	void *room = name ? hashmap_append(entries, 1) : NULL;

	if (!room) {
		if (name)
			hashmap_remove(&names->known[kind], name);
		names->dictionary.failed = true;
		return NULL;
	}
	memset(room, 0, entries->entry_size);
	name->local = entries->count;
	return name;
}

uint32_t names_refer(struct names *names, enum kind kind, uint64_t id)
{
	const struct name *name = id != 0 ? find_or_add(names, kind, id) : NULL;

	if (!name)
		return 0;
	return kind == KIND_STACK ? hashmap_index(&names->known[kind], name) + 1 : name->local;
}

static void set_missing(struct names *names, enum kind kind, struct name *name)
{
	struct dictionary *dictionary = &names->dictionary;
	uint32_t marker = dictionary_add_string(dictionary, MISSING_MARKER);
	union any_record entry = blank_entry(kind);

	names->missing++;
	if (kind == KIND_STACK) {
		/* No frame of the fleet's has this id, so it turns out to be missing in its turn.
		 */
		name->local = dictionary_add_stack(dictionary, 0,
						   names_refer(names, KIND_FRAME, UINT64_MAX));
		return;
	}
	if (kind == KIND_FRAME)
		entry.frame = (struct frame){ .kind = FRAME_MARKER, .name = marker };
	if (kind == KIND_EVENT)
		entry.event.name = marker;
	if (kind == KIND_HOST)
		entry.host.hostname = marker;
	set_entry(names, kind, name->local, &entry);
}

/* ---- Reading them ---- */

static uint32_t read_string(struct names *names, struct cursor *row)
{
	uint64_t size = cursor_uleb(row);
	const void *bytes = cursor_take(row, size);

	return bytes && size > 0 ? dictionary_add_bytes(&names->dictionary, bytes, size) : 0;
}

static union any_record read_columns(struct names *names, enum kind kind, struct cursor *row)
{
	const struct fleet_table *table = &fleet_entry_tables[kind];
	union any_record entry = blank_entry(kind);

	for (size_t i = 0; i < table->n_columns; i++) {
		const struct fleet_column *column = &table->columns[i];
		uint64_t value = 0;

		cursor_read(row, &value, column->width);
		if (column->field.kind == KIND_STRING)
			value = read_string(names, row);
		else if (column->field.kind != KIND_NUMBER)
			value = names_refer(names, column->field.kind, value);
		column_set(&column->field, &entry, value);
	}
	return entry;
}

static uint32_t read_stack(struct fetch *fetch, struct cursor *row)
{
	struct dictionary *dictionary = &fetch->names->dictionary;
	uint64_t depth = cursor_uleb(row);
	const void *start = cursor_take_array(row, depth, sizeof(uint64_t));
	uint32_t stack = 0;

	if (!start)
		return 0;
	if (!ARRAY_RESERVE(fetch->path, fetch->capacity, depth)) {
		dictionary->failed = true;
		return 0;
	}

	struct cursor frames = cursor_make(start, depth * sizeof(uint64_t));

	for (size_t i = 0; i < depth; i++) {
		struct path_step *step = &fetch->path[i];
		uint64_t frame = cursor_u64(&frames);

		if (i >= fetch->depth || step->frame != frame) {
			step->frame = frame;
			step->stack = dictionary_add_stack(
				dictionary, stack, names_refer(fetch->names, KIND_FRAME, frame));
			fetch->depth = i + 1;
		}
		stack = step->stack;
	}
	return stack;
}

/* An entry that does not hash to its id is left out, so no host can rename what others sent. */
static int read_entry(void *userdata, struct cursor *row, UNUSED struct error *err)
{
	struct fetch *fetch = userdata;
	struct names *names = fetch->names;
	enum kind kind = fetch->kind;
	uint64_t id = cursor_u64(row);
	struct cursor start = *row;
	uint32_t stack = kind == KIND_STACK ? read_stack(fetch, row) : 0;
	union any_record entry = read_columns(names, kind, row);

	if (kind == KIND_FRAME)
		cursor_u64(row);
	if (row->failed || fleet_id(start.at, start.left - row->left) != id)
		return 0;

	struct name *name = find_or_add(names, kind, id);

	if (!name)
		return 0;
	if (name->fetched == names->requests)
		set_missing(names, kind, name);
	else if (kind == KIND_STACK)
		name->local = stack;
	else
		set_entry(names, kind, name->local, &entry);
	name->fetched = names->requests;
	return 0;
}

static int read_function(void *userdata, struct cursor *row, UNUSED struct error *err)
{
	struct names *names = userdata;
	union any_record entry = read_columns(names, KIND_FRAME, row);
	const struct name *name = find_or_add(names, KIND_FUNCTION, cursor_u64(row));

	entry.frame.address = entry.frame.start;
	entry.frame.line = 0;
	entry.frame.flags = entry.frame.kind == FRAME_MARKER ? 0 : FRAME_ANYWHERE;
	if (name)
		set_entry(names, KIND_FRAME, name->local, &entry);
	return 0;
}

/* ---- Requests ---- */

/* Those with these ids, or without any all. */
static int fetch_entries(struct names *names, enum kind kind, struct days days,
			 const struct buffer *ids, struct error *err)
{
	CLEANUP(buffer_deinit) struct buffer sql = { 0 };
	struct fetch fetch = { .names = names, .kind = kind };

	buffer_print(&sql, FLEET_SELECT ", * FROM (SELECT DISTINCT id, ");
	fleet_entry_columns(&sql, kind);
	buffer_print(&sql, " FROM %s WHERE ", fleet_entry_tables[kind].name);
	days_print(&sql, days);
	buffer_print(&sql, "%s)", ids ? " AND id IN wanted" : "");
	names->requests++;

	int r = fleet_select(names->client, buffer_text(&sql), &(struct fleet_ids){ "wanted", ids },
			     ids != NULL, read_entry, &fetch, err);

	free(fetch.path);
	return r;
}

static int fetch_functions(struct names *names, struct days days, struct error *err)
{
	const struct fleet_table *table = &fleet_entry_tables[KIND_FRAME];
	CLEANUP(buffer_deinit) struct buffer sql = { 0 };

	buffer_print(&sql, FLEET_SELECT ", * FROM (SELECT ");
	for (size_t i = 0; i < table->n_columns; i++)
		buffer_print(&sql, "any(%s) AS c%zu, ", table->columns[i].name, i);
	buffer_print(&sql, "func FROM frames WHERE kind != %d AND ", FRAME_DATA);
	days_print(&sql, days);
	buffer_print(&sql, " GROUP BY func)");
	return fleet_select(names->client, buffer_text(&sql), NULL, 0, read_function, names, err);
}

static int complete_kind(struct names *names, enum kind kind, struct days days, struct error *err)
{
	CLEANUP(buffer_deinit) struct buffer ids = { 0 };
	const struct hashmap *known = &names->known[kind];

	for (uint32_t i = names->completed[kind]; i < known->count; i++) {
		const struct name *name = hashmap_at(known, i);

		if (name->fetched == 0)
			buffer_append(&ids, &name->id, sizeof(name->id));
	}

	int r = ids.size > 0 || ids.failed ? fetch_entries(names, kind, days, &ids, err) : 0;

	for (; r >= 0 && names->completed[kind] < known->count; names->completed[kind]++) {
		struct name *name = hashmap_at(known, names->completed[kind]);

		if (name->fetched == 0)
			set_missing(names, kind, name);
	}
	return r;
}

int names_complete(struct names *names, struct days days, struct error *err)
{
	int r = 0;

	/* An entry refers only to kinds before its own. */
	for (enum kind kind = N_KINDS - 1; kind > KIND_STRING && r >= 0; kind--)
		r = complete_kind(names, kind, days, err);
	if (r >= 0 && names->dictionary.failed)
		return error_set(
			err, -ENOMEM,
			"The selection holds too many names; narrow it with --since and --until");
	return r;
}

int names_list(struct names *names, enum kind kind, struct days days, struct error *err)
{
	struct days *listed = &names->listed[kind];

	if (listed->first <= days.first && days.last <= listed->last)
		return 0;

	int r = kind == KIND_FUNCTION ? fetch_functions(names, days, err)
				      : fetch_entries(names, kind, days, NULL, err);

	if (r < 0)
		return r;
	*listed = days;
	return names_complete(names, days, err);
}

static int read_id(void *userdata, struct cursor *row, struct error *err)
{
	struct buffer *ids = userdata;
	uint64_t id = cursor_u64(row);

	buffer_append(ids, &id, sizeof(id));
	return ids->failed ? error_oom(err) : 0;
}

static int find_ids(struct names *names, const char *from, struct days days,
		    const struct buffer *wanted, struct buffer *ids, struct error *err)
{
	CLEANUP(buffer_deinit) struct buffer sql = { 0 };

	if (wanted->size == 0)
		return 0;
	buffer_print(&sql, FLEET_SELECT ", id FROM (SELECT DISTINCT id FROM %s AND ", from);
	days_print(&sql, days);
	buffer_print(&sql, ")");
	return fleet_select(names->client, buffer_text(&sql),
			    &(struct fleet_ids){ "wanted", wanted }, 1, read_id, ids, err);
}

int names_find_frames(struct names *names, struct days days, const struct buffer *functions,
		      struct buffer *frames, struct error *err)
{
	return find_ids(names, "frames WHERE func IN wanted", days, functions, frames, err);
}

int names_find_stacks(struct names *names, struct days days, const struct buffer *frames,
		      struct buffer *stacks, struct error *err)
{
	return find_ids(names, "stacks WHERE arrayExists(frame -> frame IN wanted, frames)", days,
			frames, stacks, err);
}
