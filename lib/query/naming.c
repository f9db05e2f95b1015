#include "query/naming.h"

#include "base/array.h"
#include "debuginfo/resolver.h"
#include "query/query.h"

struct named_object {
	struct resolved *resolved;
	const struct binary *symbols; /* asking the resolver for them takes its lock */
	bool known;
	bool symbols_known;
};

struct chain {
	uint32_t first; /* in `links` */
	uint32_t count; /* 0 until it is asked for */
};

void naming_deinit(struct naming *naming)
{
	free(naming->objects);
	free(naming->chains);
	free(naming->links);
}

/* NULL unless a file can be told to be that build. */
static struct resolved *resolve(struct query *query, const struct frame *frame)
{
	const struct dictionary *dictionary = query->segment.dictionary;
	const struct object *object = dictionary_object(dictionary, frame->object);
	struct naming *naming = &query->segment.naming;

	if (!query->selection.resolver || object->build_id == 0 ||
	    (frame->kind != FRAME_NATIVE && frame->kind != FRAME_DATA))
		return NULL;
	if (!naming->objects)
		naming->objects =
			calloc(dictionary_count(dictionary, KIND_OBJECT), sizeof(*naming->objects));
	if (!naming->objects) {
		query->names.failed = true;
		return NULL;
	}

	struct named_object *named = &naming->objects[frame->object];

	if (!named->known)
		named->resolved = resolver_object(
			query->selection.resolver, dictionary_string(dictionary, object->path),
			dictionary_string(dictionary, object->build_id), object->flags);
	named->known = true;
	return named->resolved;
}

/* ---- Late names ---- */

/* For a frame that resolves. */
static const struct binary *debug_symbols(struct query *query, const struct frame *frame)
{
	struct named_object *named = &query->segment.naming.objects[frame->object];

	if (!named->symbols_known)
		named->symbols = resolved_symbols(named->resolved);
	named->symbols_known = true;
	return named->symbols;
}

static uint64_t instruction_of(const struct frame *frame)
{
	return frame->address - ((frame->flags & FRAME_RETURN) != 0);
}

static struct symbol find_symbol(const struct binary *symbols, const struct frame *frame)
{
	bool anywhere = frame->flags & FRAME_ANYWHERE;

	if (!symbols || (anywhere && frame->kind == FRAME_DATA))
		return (struct symbol){ 0 };
	if (frame->kind == FRAME_DATA)
		return binary_variable(symbols, frame->address);
	/* Assembly may have several functions in one of .eh_frame. */
	if (anywhere)
		return binary_sole_function(symbols, frame->start, frame->size);
	return binary_function(symbols, instruction_of(frame));
}

static struct frame copy_frame(struct query *query, const struct frame *frame)
{
	struct frame copy = *frame;

	copy.object = query_keep(query, KIND_OBJECT, frame->object);
	copy.name = query_keep(query, KIND_STRING, frame->name);
	copy.file = query_keep(query, KIND_STRING, frame->file);
	return copy;
}

/* Such a frame knew no function, so even in a digest it has its own offset. */
static bool name_file_offset(struct query *query, struct resolved *resolved,
			     const struct frame *frame, struct frame *ret)
{
	const struct binary *binary =
		frame->kind == FRAME_NATIVE ? resolved_binary(resolved) : NULL;
	struct dictionary *names = &query->names;
	uint64_t address;

	if (!binary || !binary_address(binary, instruction_of(frame), &address))
		return false;

	const struct binary_info *info = binary_info(binary);
	struct symbol symbol = binary_function(binary, address);
	const struct binary *symbols = symbol.name ? NULL : resolved_symbols(resolved);
	struct object object = {
		.path = query_keep(
			query, KIND_STRING,
			dictionary_object(query->segment.dictionary, frame->object)->path),
		.build_id = dictionary_add_string(names, info->build_id),
		.segments = dictionary_add_bytes(names, info->segments,
						 info->n_segments * sizeof(*info->segments)),
		.flags = info->flags,
	};

	if (symbols && binary_function(symbols, address).name)
		symbol = binary_function(symbols, address);
	*ret = (struct frame){
		.address = address + (frame->address - instruction_of(frame)),
		.start = symbol.start,
		.size = symbol.unnamed_size,
		.object = dictionary_add(names, KIND_OBJECT, &object),
		.name = dictionary_add_string(names, symbol.name),
		.kind = FRAME_NATIVE,
		.flags = frame->flags & ~FRAME_ANYWHERE,
	};
	if (!symbol.name && symbol.unnamed_size == 0)
		ret->start = ret->address;
	return true;
}

bool query_may_name_late(struct query *query, const struct frame *frame)
{
	struct resolved *object = frame->name == 0 ? resolve(query, frame) : NULL;
	uint32_t flags = dictionary_object(query->segment.dictionary, frame->object)->flags;

	return object && ((flags & OBJECT_FILE_OFFSETS) || debug_symbols(query, frame));
}

bool query_name_late(struct query *query, uint32_t id, struct frame *ret)
{
	const struct frame *frame = dictionary_frame(query->segment.dictionary, id);
	struct resolved *object = frame->name == 0 ? resolve(query, frame) : NULL;

	if (!object)
		return false;
	if (dictionary_object(query->segment.dictionary, frame->object)->flags &
	    OBJECT_FILE_OFFSETS)
		return name_file_offset(query, object, frame, ret);

	struct symbol symbol = find_symbol(debug_symbols(query, frame), frame);

	if (!symbol.name)
		return false;
	*ret = copy_frame(query, frame);
	ret->name = dictionary_add_string(&query->names, symbol.name);
	ret->start = symbol.start;
	ret->size = 0;
	if (frame->flags & FRAME_ANYWHERE)
		ret->address = symbol.start;
	return true;
}

static struct frame current_frame(struct query *query, uint32_t id)
{
	struct frame frame;

	if (query_name_late(query, id, &frame))
		return frame;
	return copy_frame(query, dictionary_frame(query->segment.dictionary, id));
}

/* ---- Functions ---- */

/* `frame` has the ids of `names`. */
static uint32_t add_function(struct dictionary *names, const struct frame *frame)
{
	struct frame function = { .kind = frame->kind, .name = frame->name };

	if (frame->object != 0 && frame->name != 0) {
		struct object any_build = { .path = dictionary_object(names, frame->object)->path };

		function.object = dictionary_add(names, KIND_OBJECT, &any_build);
	} else if (frame->object != 0) {
		function.object = frame->object;
		function.address = function.start = frame->start;
	}
	if (frame->kind == FRAME_PYTHON)
		function.file = frame->file;
	return dictionary_add(names, KIND_FRAME, &function);
}

uint32_t query_outer_function(struct query *query, uint32_t id)
{
	struct frame frame = current_frame(query, id);

	return add_function(&query->names, &frame);
}

/* ---- Lines and inlined calls ---- */

/* Where an address has been given up, the function's first line would be a guess. */
static struct lines *find_lines(struct query *query, uint32_t id, const struct frame *frame)
{
	const struct object *object = dictionary_object(&query->names, frame->object);
	struct resolved *resolved = resolve(query, dictionary_frame(query->segment.dictionary, id));

	if (!resolved || frame->kind != FRAME_NATIVE || (frame->flags & FRAME_ANYWHERE) ||
	    (object->flags & OBJECT_FILE_OFFSETS))
		return NULL;
	return resolved_lines(resolved);
}

static void set_line(struct query *query, struct source_frame *link, struct source_line line)
{
	link->file = dictionary_add_string(&query->names, line.path);
	link->line = line.number;
}

static bool build_chain(struct query *query, uint32_t id, struct chain *ret)
{
	struct naming *naming = &query->segment.naming;
	struct frame frame = current_frame(query, id);
	struct lines *lines = find_lines(query, id, &frame);
	struct inlined_call calls[INLINED_CALLS_MAX];
	uint64_t address = instruction_of(&frame);
	size_t count = lines ? lines_find_inlined(lines, address, calls) : 0;
	bool start_known = frame.name != 0 || frame.start != frame.address;
	struct source_line line;

	if (naming->n_links > UINT32_MAX ||
	    !ARRAY_RESERVE(naming->links, naming->links_capacity, naming->n_links + count + 1))
		return false;

	struct source_frame *links = naming->links + naming->n_links;

	links[0] =
		(struct source_frame){ add_function(&query->names, &frame), frame.file, frame.line,
				       lines ? lines_find_start(lines, address) : 0 };
	for (size_t i = 0; i < count; i++) {
		set_line(query, &links[i], calls[i].site);
		frame.name = dictionary_add_string(&query->names, calls[i].name);
		links[i + 1] =
			(struct source_frame){ .function = add_function(&query->names, &frame),
					       .start_line = calls[i].start_line };
	}
	if (lines && lines_find(lines, start_known ? frame.start : 0, address, &line))
		set_line(query, &links[count], line);
	*ret = (struct chain){ naming->n_links, count + 1 };
	naming->n_links += count + 1;
	return true;
}

size_t query_frame_chain(struct query *query, uint32_t id, const struct source_frame **ret)
{
	static const struct source_frame none;
	struct naming *naming = &query->segment.naming;

	if (!naming->chains)
		naming->chains = calloc(dictionary_count(query->segment.dictionary, KIND_FRAME),
					sizeof(*naming->chains));
	if (!naming->chains ||
	    (naming->chains[id].count == 0 && !build_chain(query, id, &naming->chains[id]))) {
		query->names.failed = true;
		*ret = &none;
		return 1;
	}
	*ret = naming->links + naming->chains[id].first;
	return naming->chains[id].count;
}

uint32_t query_line(struct query *query, uint32_t id)
{
	const struct source_frame *chain;
	size_t last = query_frame_chain(query, id, &chain) - 1;
	struct frame line = { .file = chain[last].file, .line = chain[last].line };

	return line.file != 0 && line.line != 0 ? dictionary_add(&query->names, KIND_FRAME, &line)
						: 0;
}
