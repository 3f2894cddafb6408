<!-- For ClickHouse's config.d. A query may hold a user's id or words, and no erasure reaches a log. -->
<clickhouse>
    <asynchronous_insert_log remove="remove"/>
    <error_log remove="remove"/>
    <opentelemetry_span_log remove="remove"/>
    <processors_profile_log remove="remove"/>
    <query_log remove="remove"/>
    <query_thread_log remove="remove"/>
    <query_views_log remove="remove"/>
    <text_log remove="remove"/>
    <logger>
        <!-- The lower levels quote each query's conditions and its URL. -->
        <level>warning</level>
        <!-- These quote a query that failed. Its client gets the error. -->
        <levels>
            <executeQuery>none</executeQuery>
            <DynamicQueryHandler>none</DynamicQueryHandler>
            <TCPHandler>none</TCPHandler>
        </levels>
    </logger>
</clickhouse>
