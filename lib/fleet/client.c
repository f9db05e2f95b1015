#include "fleet/client.h"

#define CURL_DISABLE_TYPECHECK /* its macros would replace the names below */
#include <curl/curl.h>
#include <dlfcn.h>
#define ZLIB_CONST
#include <zlib.h>

#include "fleet/address.h"

#define CURL_SONAME "libcurl.so.4"
#define CONNECT_SECONDS_MAX 10L
/* A server sends nothing until it is done, and gives up on a silent shard after five minutes. */
#define QUERY_SECONDS_MAX 600L
#define INSERT_SECONDS_MAX 120L
#define RESPONSE_BYTES_MAX (2 * GIB)
#define GZIP_WINDOW_BITS (15 + 16)
#define GZIP_MEMORY_LEVEL 8
#define HTTP_OK 200

/* A profile may let a server leave out a shard, or stop at a limit, and call that a success. */
#define WHOLE_ANSWER                                                                      \
	"&skip_unavailable_shards=0&fallback_to_stale_replicas_for_distributed_queries=0" \
	"&read_overflow_mode=throw&group_by_overflow_mode=throw&sort_overflow_mode=throw" \
	"&result_overflow_mode=throw&timeout_overflow_mode=throw&set_overflow_mode=throw" \
	"&transfer_overflow_mode=throw&distinct_overflow_mode=throw"

/* The library brings many others along, and linking it would slow the start of every verb. */
#define CURL_FUNCTIONS(X) \
	X(easy_init)      \
	X(easy_cleanup)   \
	X(easy_reset)     \
	X(easy_setopt)    \
	X(easy_perform)   \
	X(easy_getinfo)   \
	X(easy_escape)    \
	X(easy_strerror)  \
	X(free)           \
	X(slist_append)   \
	X(slist_free_all) \
	X(mime_init)      \
	X(mime_addpart)   \
	X(mime_name)      \
	X(mime_filename)  \
	X(mime_data)      \
	X(mime_free)

static struct {
#define DECLARE(name) typeof(curl_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
	CURL_FUNCTIONS(DECLARE)
} curl;

struct fleet_client {
	struct endpoint endpoint;
	char *ca_file;
	CURL *handle;
	uint64_t bytes_sent;
};

struct request {
	struct buffer url;
	struct curl_slist *headers;
	curl_mime *form;
	struct buffer response;
	bool failed; /* memory ran out */
};

static int load_library(struct error *err)
{
	void *library = dlopen(CURL_SONAME, RTLD_NOW);
	bool complete = library;

#define LOAD(name) complete = complete && (curl.name = dlsym(library, "curl_" #name));
	CURL_FUNCTIONS(LOAD)
	return complete ? 0 : error_set(err, -ELIBACC, "%s; install libcurl", dlerror());
}

int fleet_client_new(const struct fleet_address *address, struct fleet_client **ret,
		     struct error *err)
{
	CLEANUP(fleet_client_freep) struct fleet_client *client = calloc(1, sizeof(*client));

	if (!client)
		return error_oom(err);

	int r = endpoint_read(&client->endpoint, address, err) ?: load_library(err);

	if (r < 0)
		return r;
	client->handle = curl.easy_init();
	client->ca_file = address->ca_file ? strdup(address->ca_file) : NULL;
	if (!client->handle || (address->ca_file && !client->ca_file))
		return error_oom(err);
	*ret = TAKE_PTR(client);
	return 0;
}

void fleet_client_free(struct fleet_client *client)
{
	if (client->handle)
		curl.easy_cleanup(client->handle);
	endpoint_deinit(&client->endpoint);
	free(client->ca_file);
	free(client);
}

const char *fleet_client_url(const struct fleet_client *client)
{
	return client->endpoint.url;
}

const char *fleet_client_database(const struct fleet_client *client)
{
	return client->endpoint.database;
}

uint64_t fleet_client_bytes_sent(const struct fleet_client *client)
{
	return client->bytes_sent;
}

/* ---- Failures ---- */

static int explain_transport(const struct fleet_client *client, CURLcode code, const char *detail,
			     struct error *err)
{
	const char *url = client->endpoint.url;

	switch (code) {
	case CURLE_WRITE_ERROR:
		return error_set(
			err, -EFBIG,
			"The fleet's answer is too large; narrow it with --since, --host or --binary");
	case CURLE_PEER_FAILED_VERIFICATION:
	case CURLE_SSL_CACERT_BADFILE:
		return error_set(err, -EACCES,
				 "Cannot trust %s: %s; name its authority with --ca-file FILE", url,
				 detail);
	case CURLE_URL_MALFORMAT:
		return error_set(err, -EINVAL, "The fleet's URL is malformed: %s", detail);
	default:
		return error_set(err, -EAGAIN, "No answer from the fleet at %s: %s", url, detail);
	}
}

static const char *advise_on_login(const char *credentials)
{
	const char *colon = strchrnul(credentials, ':');

	if (endswith(credentials, " ") || endswith(credentials, "\t") || startswith(colon, ": "))
		return "; check --credentials FILE, where the spaces around the password count as part of it";
	return "; check --credentials FILE";
}

/* ClickHouse's own codes, from its ErrorCodes.cpp. Old servers give status 500 for most. */
static int classify(const struct fleet_client *client, long status, unsigned long code,
		    const char **ret_advice)
{
	enum {
		NO_TABLE = 60,
		NO_DATABASE = 81,
		READONLY = 164,
		NO_USER = 192,
		NO_ADDRESS = 195
	};
	enum {
		NETWORK = 210,
		NO_REPLICA = 279,
		NO_RIGHT = 497,
		NO_LOGIN = 516
	};

	*ret_advice = "";
	if (code == NO_TABLE || code == NO_DATABASE) {
		*ret_advice = "; `pmuctl push --init` creates the tables";
		return -ENOENT;
	}
	if (code == READONLY || code == NO_RIGHT) {
		*ret_advice = "; check this user's grants, and that it may change settings";
		return -EACCES;
	}
	if (status == 401 || status == 403 || code == NO_LOGIN ||
	    (code >= NO_USER && code <= NO_ADDRESS)) {
		*ret_advice = advise_on_login(client->endpoint.credentials ?: "");
		return -EACCES;
	}
	if (code == NETWORK || code == NO_REPLICA)
		*ret_advice = "; a shard seems to be down";
	return status == HTTP_OK || status == 408 || status == 429 || status >= 500 ? -EAGAIN
										    : -EPROTO;
}

/* An exception may follow rows, and may be followed by a stack trace. */
static int explain_response(const struct fleet_client *client, long status,
			    const struct buffer *response, struct error *err)
{
	size_t tail = status == HTTP_OK ? MIN(response->size, 16 * KIB) : response->size;
	const char *from = tail > 0 ? (const char *)response->data + response->size - tail : "";
	const char *found = memmem(from, tail, "Code: ", strlen("Code: ")), *advice;
	char text[400];

	if (!found)
		return error_set(
			err, classify(client, status, 0, &advice),
			"%s gave no answer of ClickHouse's that can be read (HTTP status %ld)%s",
			client->endpoint.url, status, advice);
	snprintf(text, sizeof(text), "%.*s", (int)MIN((size_t)(from + tail - found), sizeof(text)),
		 found);
	text[strcspn(text, "\r\n")] = '\0';

	int r = classify(client, status, strtoul(text + strlen("Code: "), NULL, 10), &advice);

	return error_set(err, r, "ClickHouse at %s: %s%s", client->endpoint.url, text, advice);
}

/* ---- Requests ---- */

static void request_deinit(struct request *request)
{
	buffer_deinit(&request->url);
	buffer_deinit(&request->response);
	curl.slist_free_all(request->headers);
	curl.mime_free(request->form);
}

static void add_header(struct request *request, const char *header)
{
	struct curl_slist *longer = curl.slist_append(request->headers, header);

	request->failed |= !longer;
	request->headers = longer ?: request->headers;
}

static void add_escaped(struct fleet_client *client, struct request *request, const char *text)
{
	char *escaped = curl.easy_escape(client->handle, text, 0);

	request->failed |= !escaped;
	buffer_print(&request->url, "%s", escaped ?: "");
	curl.free(escaped);
}

static size_t receive(char *data, UNUSED size_t one, size_t size, void *userdata)
{
	struct buffer *response = userdata;

	if (response->size + size > RESPONSE_BYTES_MAX)
		return 0;
	buffer_append(response, data, size);
	return response->failed ? 0 : size;
}

static void request_start(struct fleet_client *client, struct request *request, bool in_database,
			  long seconds)
{
	CURL *handle = client->handle;

	curl.easy_reset(handle);
	curl.easy_setopt(handle, CURLOPT_USERAGENT, "pmuctl/" PMUD_VERSION);
	curl.easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS_MAX);
	curl.easy_setopt(handle, CURLOPT_TIMEOUT, seconds);
	curl.easy_setopt(handle, CURLOPT_ACCEPT_ENCODING, "gzip");
	curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive);
	curl.easy_setopt(handle, CURLOPT_WRITEDATA, &request->response);
	if (client->endpoint.credentials)
		curl.easy_setopt(handle, CURLOPT_USERPWD, client->endpoint.credentials);
	if (client->ca_file) {
		curl.easy_setopt(handle, CURLOPT_CAINFO, client->ca_file);
		curl.easy_setopt(handle, CURLOPT_CAPATH, NULL);
	}
	add_header(request, "Expect:");
	/* The server then holds its status back until it knows how the statement ended. */
	buffer_print(&request->url, "%s?wait_end_of_query=1", client->endpoint.url);
	if (in_database)
		buffer_print(&request->url, "&database=%s", client->endpoint.database);
}

static void set_body(struct fleet_client *client, struct request *request, const void *data,
		     size_t size)
{
	add_header(request, "Content-Type: application/octet-stream");
	curl.easy_setopt(client->handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
	curl.easy_setopt(client->handle, CURLOPT_POSTFIELDS, data);
}

static int request_send(struct fleet_client *client, struct request *request, struct error *err)
{
	char detail[CURL_ERROR_SIZE] = "";
	long status = 0;

	if (request->failed || request->url.failed)
		return error_oom(err);
	curl.easy_setopt(client->handle, CURLOPT_URL, buffer_text(&request->url));
	curl.easy_setopt(client->handle, CURLOPT_HTTPHEADER, request->headers);
	curl.easy_setopt(client->handle, CURLOPT_ERRORBUFFER, detail);

	CURLcode code = curl.easy_perform(client->handle);

	curl.easy_getinfo(client->handle, CURLINFO_RESPONSE_CODE, &status);
	curl.easy_reset(client->handle);
	if (code != CURLE_OK)
		return explain_transport(
			client, code, detail[0] != '\0' ? detail : curl.easy_strerror(code), err);
	return status == HTTP_OK ? 0 : explain_response(client, status, &request->response, err);
}

int fleet_execute(struct fleet_client *client, const char *sql, bool in_database, struct error *err)
{
	CLEANUP(request_deinit) struct request request = { 0 };
	const struct buffer *response = &request.response;

	request_start(client, &request, in_database, QUERY_SECONDS_MAX);
	set_body(client, &request, sql, strlen(sql));

	int r = request_send(client, &request, err);

	/* ON CLUSTER answers with a row for each server, and with the exception of any that failed.
	 */
	if (r >= 0 && response->size > 0 &&
	    memmem(response->data, response->size, "DB::Exception", strlen("DB::Exception")))
		return explain_response(client, HTTP_OK, response, err);
	return r;
}

static bool gzip(const struct buffer *plain, struct buffer *packed)
{
	z_stream stream = { .next_in = plain->data, .avail_in = plain->size };

	if (plain->size > INT32_MAX ||
	    deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS,
			 GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
		return false;
	stream.avail_out = deflateBound(&stream, plain->size);
	stream.next_out = buffer_extend(packed, stream.avail_out);

	bool done = stream.next_out && deflate(&stream, Z_FINISH) == Z_STREAM_END;

	packed->size = stream.total_out;
	deflateEnd(&stream);
	return done;
}

int fleet_insert(struct fleet_client *client, const char *into, const struct buffer *rows,
		 struct error *err)
{
	CLEANUP(request_deinit) struct request request = { 0 };
	CLEANUP(buffer_deinit) struct buffer packed = { 0 };

	if (rows->failed || !gzip(rows, &packed))
		return error_oom(err);
	request_start(client, &request, true, INSERT_SECONDS_MAX);
	/* Otherwise a Distributed table answers before the rows are on their shards. */
	buffer_print(&request.url, "&insert_distributed_sync=1&query=INSERT+INTO+");
	add_escaped(client, &request, into);
	buffer_print(&request.url, "+FORMAT+RowBinary");
	add_header(&request, "Content-Encoding: gzip");
	set_body(client, &request, packed.data, packed.size);
	client->bytes_sent += packed.size;

	int r = request_send(client, &request, err);

	/* An insert has nothing to say: this is a late exception, or some other server's page. */
	if (r >= 0 && request.response.size > 0)
		return explain_response(client, HTTP_OK, &request.response, err);
	return r;
}

static void add_table(struct request *request, const struct fleet_ids *table)
{
	curl_mimepart *part = curl.mime_addpart(request->form);
	const struct buffer *ids = table->ids;

	buffer_print(&request->url, "&%s_format=RowBinary&%s_structure=id+UInt64", table->name,
		     table->name);
	request->failed |= !part || ids->failed || curl.mime_name(part, table->name) != CURLE_OK ||
			   curl.mime_filename(part, table->name) != CURLE_OK ||
			   curl.mime_data(part, ids->size > 0 ? (const char *)ids->data : "",
					  ids->size) != CURLE_OK;
}

static int read_rows(const struct fleet_client *client, const struct buffer *response,
		     fleet_row_fn read_row, void *userdata, struct error *err)
{
	struct cursor cursor = cursor_make(response->data, response->size);
	int r = 0;

	while (r >= 0 && cursor.left > 0) {
		if (cursor_u8(&cursor) == 1)
			r = read_row(userdata, &cursor, err);
		else
			cursor_fail(&cursor);
	}
	return cursor.failed ? explain_response(client, HTTP_OK, response, err) : r;
}

static int select_rows(struct fleet_client *client, const char *sql, bool in_database,
		       const struct fleet_ids *tables, size_t n_tables, fleet_row_fn read_row,
		       void *userdata, struct error *err)
{
	CLEANUP(request_deinit) struct request request = { 0 };

	request_start(client, &request, in_database, QUERY_SECONDS_MAX);
	buffer_print(&request.url, WHOLE_ANSWER "&query=");
	add_escaped(client, &request, sql);
	buffer_print(&request.url, "+FORMAT+RowBinary");
	if (n_tables > 0) {
		request.form = curl.mime_init(client->handle);
		curl.easy_setopt(client->handle, CURLOPT_MIMEPOST, request.form);
	} else {
		set_body(client, &request, "", 0);
	}
	for (size_t i = 0; i < n_tables; i++)
		add_table(&request, &tables[i]);
	return request_send(client, &request, err)
		       ?: read_rows(client, &request.response, read_row, userdata, err);
}

int fleet_select(struct fleet_client *client, const char *sql, const struct fleet_ids *tables,
		 size_t n_tables, fleet_row_fn read_row, void *userdata, struct error *err)
{
	return select_rows(client, sql, true, tables, n_tables, read_row, userdata, err);
}

int fleet_select_system(struct fleet_client *client, const char *sql, fleet_row_fn read_row,
			void *userdata, struct error *err)
{
	return select_rows(client, sql, false, NULL, 0, read_row, userdata, err);
}
