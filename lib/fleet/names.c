#include "fleet/names.h"

#include <inttypes.h>

#define MISSING_MARKER "[missing]"
#define AMBIGUOUS 2 /* in place of a check, which is odd */

/* One request for entries of one kind. */
struct fetch {
	struct names *names;
	enum kind kind;
	struct stack_path path;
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
	struct hashmap *entries = &names->dictionary.entries[stored_kind(kind)];

	memcpy(hashmap_at(entries, local - 1), entry, entries->entry_size);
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

/* No frame of the fleet's has this id, so it turns out to be missing in its turn. */
uint32_t names_missing_stack(struct names *names)
{
	return dictionary_add_stack(&names->dictionary, 0,
				    names_refer(names, KIND_FRAME, UINT64_MAX));
}

static void set_missing(struct names *names, enum kind kind, struct name *name)
{
	struct dictionary *dictionary = &names->dictionary;
	uint32_t marker = dictionary_add_string(dictionary, MISSING_MARKER);
	union any_record entry = blank_entry(kind);

	names->missing++;
	name->function = 0;
	if (kind == KIND_STACK) {
		name->local = names_missing_stack(names);
		return;
	}
	if (stored_kind(kind) == KIND_FRAME)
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
	if (kind == KIND_FUNCTION && entry.frame.kind != FRAME_MARKER) {
		entry.frame.address = entry.frame.start;
		entry.frame.flags = FRAME_ANYWHERE;
	}
	return entry;
}

uint32_t names_read_stack(struct names *names, struct stack_path *path, struct cursor *row)
{
	struct dictionary *dictionary = &names->dictionary;
	uint64_t depth = cursor_uleb(row);
	const void *start = cursor_take_array(row, depth, sizeof(uint64_t));
	uint32_t stack = 0;

	if (!start)
		return 0;
	if (!ARRAY_RESERVE(path->steps, path->capacity, depth)) {
		dictionary->failed = true;
		return 0;
	}

	struct cursor frames = cursor_make(start, depth * sizeof(uint64_t));

	for (size_t i = 0; i < depth; i++) {
		struct path_step *step = &path->steps[i];
		uint64_t frame = cursor_u64(&frames);

		if (i >= path->depth || step->frame != frame) {
			step->frame = frame;
			step->stack = dictionary_add_stack(dictionary, stack,
							   names_refer(names, KIND_FRAME, frame));
			path->depth = i + 1;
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
	uint32_t stack = kind == KIND_STACK ? names_read_stack(names, &fetch->path, row) : 0;
	union any_record entry = read_columns(names, kind, row);
	uint64_t func = kind == KIND_FRAME ? cursor_u64(row) : 0;

	if (row->failed || fleet_id(start.at, start.left - row->left) != id)
		return 0;

	struct name *name = find_or_add(names, kind, id);
	uint64_t check = hash_bytes(start.at, start.left - row->left) | 1;

	if (!name || name->check == check)
		return 0;
	name->function = names_refer(names, KIND_FUNCTION, func);
	if (name->check != 0) {
		set_missing(names, kind, name);
		name->check = AMBIGUOUS;
		return 0;
	}
	name->check = check;
	if (kind == KIND_STACK)
		name->local = stack;
	else
		set_entry(names, kind, name->local, &entry);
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

	int r = fleet_select(names->client, buffer_text(&sql), &(struct fleet_ids){ "wanted", ids },
			     ids != NULL, read_entry, &fetch, err);

	free(fetch.path.steps);
	return r;
}

static int complete_kind(struct names *names, enum kind kind, struct days days, struct error *err)
{
	CLEANUP(buffer_deinit) struct buffer ids = { 0 };
	const struct hashmap *known = &names->known[kind];

	for (uint32_t i = names->completed[kind]; i < known->count; i++) {
		const struct name *name = hashmap_at(known, i);

		if (name->check == 0)
			buffer_append(&ids, &name->id, sizeof(name->id));
	}

	int r = ids.size > 0 || ids.failed ? fetch_entries(names, kind, days, &ids, err) : 0;

	for (; r >= 0 && names->completed[kind] < known->count; names->completed[kind]++) {
		struct name *name = hashmap_at(known, names->completed[kind]);

		if (name->check == 0)
			set_missing(names, kind, name);
	}
	return r;
}

/* Gives the frames from that one on what their functions have. */
static void join_functions(struct names *names, uint32_t first)
{
	for (uint32_t i = first; i < names->known[KIND_FRAME].count; i++) {
		const struct name *name = hashmap_at(&names->known[KIND_FRAME], i);
		const struct frame *own = dictionary_frame(&names->dictionary, name->local);
		union any_record whole = { .frame = *dictionary_frame(&names->dictionary,
								      name->function) };

		if (name->function == 0)
			continue;
		if (whole.frame.kind != FRAME_MARKER) {
			whole.frame.address = own->address;
			whole.frame.line = own->line;
			whole.frame.flags = own->flags;
		}
		set_entry(names, KIND_FRAME, name->local, &whole);
	}
}

int names_complete(struct names *names, struct days days, struct error *err)
{
	/* An entry refers only to kinds that follow its own here. */
	static const enum kind order[] = { KIND_HOST,  KIND_EVENT,    KIND_TASK,  KIND_STACK,
					   KIND_FRAME, KIND_FUNCTION, KIND_OBJECT };
	uint32_t first_frame = names->completed[KIND_FRAME];
	int r = 0;

	for (size_t i = 0; i < ARRAY_SIZE(order) && r >= 0; i++)
		r = complete_kind(names, order[i], days, err);
	if (r >= 0)
		join_functions(names, first_frame);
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

	int r = fetch_entries(names, kind, days, NULL, err);

	if (r < 0)
		return r;
	*listed = days;
	return names_complete(names, days, err);
}
