#include "debuginfo/resolver.h"

#include <pthread.h>

#include "base/pool.h"

#define TEXT_BYTES_MAX (64 * MIB)

struct resolved {
	struct resolver *resolver;
	const char *path;
	const char *build_id;
	uint32_t flags;

	bool symbols_sought;
	bool build_sought;
	bool lines_sought;
	struct binary *symbols;
	struct build *build;
	struct lines *lines;
};

struct known_object {
	struct object key; /* strings of the resolver's pool */
	struct resolved *object;
};

struct resolver {
	pthread_mutex_t lock; /* over all that it learns */
	struct resolver_options options;
	struct search_rules rules;
	struct loader *loader; /* made when there is something to read */
	struct pool texts;
	struct hashmap objects; /* of struct known_object */
};

DEFINE_CLEANUP(pthread_mutex_t, pthread_mutex_unlock)

/* Until the end of the block. */
#define HOLD_LOCK(resolver)            \
	CLEANUP(pthread_mutex_unlockp) \
	UNUSED pthread_mutex_t *held_ = (pthread_mutex_lock(&(resolver)->lock), &(resolver)->lock)

static const char *keep_text(struct resolver *resolver, const char *text)
{
	uint32_t id = text ? pool_add(&resolver->texts, text, strlen(text)) : POOL_NONE;

	return id != POOL_NONE ? pool_get(&resolver->texts, id, NULL) : NULL;
}

struct resolver *resolver_new(const struct resolver_options *options)
{
	struct resolver *resolver = malloc(sizeof(*resolver));

	if (!resolver)
		return NULL;
	*resolver = (struct resolver){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.options = *options,
		.texts = pool_make(TEXT_BYTES_MAX),
		.objects = hashmap_make(sizeof(struct object), sizeof(struct known_object),
					HASHMAP_LIMIT_MAX),
	};
	resolver->options.symfs = keep_text(resolver, options->symfs);
	resolver->options.cache_directory = keep_text(resolver, options->cache_directory);
	resolver->rules = (struct search_rules){
		.symfs = resolver->options.symfs,
		.server = server_new(&(struct server_options){
			resolver->options.cache_directory, options->warnings, options->progress }),
		.guard = &resolver->options.warnings,
	};
	if (resolver->rules.server)
		return resolver;
	resolver_free(resolver);
	return NULL;
}

static void resolved_free(struct resolved *object)
{
	lines_closep(&object->lines);
	build_freep(&object->build);
	binary_unref(object->symbols);
	free(object);
}

void resolver_free(struct resolver *resolver)
{
	HASHMAP_FOREACH(struct known_object, known, &resolver->objects)
		if (known->object)
			resolved_free(known->object);
	hashmap_deinit(&resolver->objects);
	loader_freep(&resolver->loader);
	if (resolver->rules.server)
		server_free(resolver->rules.server);
	pool_deinit(&resolver->texts);
	free(resolver);
}

struct search_rules resolver_open_rules(const struct resolver *resolver)
{
	return (struct search_rules){ resolver->rules.symfs, resolver->rules.server, NULL };
}

struct resolved *resolver_object(struct resolver *resolver, const char *path, const char *build_id,
				 uint32_t flags)
{
	HOLD_LOCK(resolver);
	struct object key = {
		.path = pool_add(&resolver->texts, path, strlen(path)),
		.build_id = pool_add(&resolver->texts, build_id, strlen(build_id)),
		.flags = flags,
	};
	struct known_object *known = key.path != POOL_NONE && key.build_id != POOL_NONE
					     ? hashmap_ensure(&resolver->objects, &key, NULL)
					     : NULL;

	if (known && !known->object && (known->object = malloc(sizeof(*known->object))))
		*known->object = (struct resolved){
			.resolver = resolver,
			.path = pool_get(&resolver->texts, key.path, NULL),
			.build_id = pool_get(&resolver->texts, key.build_id, NULL),
			.flags = flags,
		};
	return known ? known->object : NULL;
}

/* Symbols are read as the daemon reads them: by the confined helper, and through its cache. */
static struct loader *get_loader(struct resolver *resolver)
{
	struct loader_options options = { .cache_directory = resolver->options.cache_directory };

	if (!resolver->loader && loader_new(&options, &resolver->loader, NULL) < 0)
		return NULL;
	return resolver->loader;
}

static bool has_symbol_table(Elf *elf)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &header) && header.sh_type == SHT_SYMTAB)
			return true;
	return false;
}

static bool take_symbols(void *userdata, struct elf_file **file)
{
	CLEANUP(binary_unrefp) struct binary *symbols = NULL;
	struct resolved *object = userdata;
	struct loader *loader =
		has_symbol_table((*file)->elf) ? get_loader(object->resolver) : NULL;

	if (!loader || build_read_names(loader, *file, &symbols) < 0 ||
	    !streq(binary_info(symbols)->build_id, (*file)->build_id.text))
		return false;
	object->symbols = TAKE_PTR(symbols);
	return true;
}

/* A recording may have cut or padded the id. */
static const char *full_build_id(const struct resolved *object)
{
	return object->build ? object->build->file->build_id.text : object->build_id;
}

const struct binary *resolved_symbols(struct resolved *object)
{
	HOLD_LOCK(object->resolver);

	if (!object->symbols_sought && !(object->flags & OBJECT_CONTENT_HASH))
		search_debug_files(&object->resolver->rules, object->path, full_build_id(object),
				   take_symbols, object);
	object->symbols_sought = true;
	return object->symbols;
}

/* Another user's program is nothing to remark on unless lines are asked for. */
static struct build_request request_for(const struct resolved *object, bool quiet)
{
	static const struct notifier nobody;
	struct build_request request = {
		.path = object->path,
		.build_id = object->build_id,
		.content_hash = object->flags & OBJECT_CONTENT_HASH,
		.rules = object->resolver->rules,
	};

	if (quiet)
		request.rules.guard = &nobody;
	return request;
}

const struct binary *resolved_binary(struct resolved *object)
{
	HOLD_LOCK(object->resolver);
	CLEANUP(elf_file_closep) struct elf_file *file = NULL;
	struct build_request request = request_for(object, true);

	if (!object->build_sought && build_find_file(&request, &file, NULL) >= 0 &&
	    get_loader(object->resolver))
		build_new(object->resolver->loader, TAKE_PTR(file), object->build_id,
			  &object->build, NULL);
	object->build_sought = true;
	return object->build ? object->build->binary : NULL;
}

static bool take_lines(void *userdata, struct elf_file **file)
{
	struct resolved *object = userdata;

	return lines_adopt(TAKE_PTR(*file), &object->resolver->rules, &object->lines) >= 0;
}

struct lines *resolved_lines(struct resolved *object)
{
	CLEANUP(elf_file_closep) struct elf_file *file = NULL;
	struct build_request request = request_for(object, false);

	if (object->lines_sought)
		return object->lines;
	object->lines_sought = true;
	/* The binary may hold the lines, or a link to them. It is not worth a download. */
	request.rules.server = NULL;
	if (build_find_file(&request, &file, NULL) >= 0)
		take_lines(object, &file);
	else if (!request.content_hash)
		search_debug_files(&object->resolver->rules, object->path, full_build_id(object),
				   take_lines, object);
	return object->lines;
}
