components:
  responses:
    Error:
      content:
        application/json:
          schema:
            "$ref": "#/components/schemas/ErrorReply"
      description: Refused or failed, with the cause
  schemas:
    Accepted:
      description: The request was stored. It will complete or fail by its deadline.
      properties:
        deadline:
          format: date-time
          type: string
        id:
          type: string
      required:
      - id
      - deadline
      type: object
    AddedField:
      properties:
        manager:
          description: The field manager that set it, such as `kubectl-edit`.
          type: string
        path:
          description: The field's path, such as `spec.template.spec.containers[0].env[2]`.
          type: string
      required:
      - path
      - manager
      type: object
    AncestryReply:
      properties:
        commit:
          anyOf:
          - "$ref": "#/components/schemas/Revision"
          - type: "null"
          description: The commit's full id. Absent if none of the app's repositories has the commit.
        contained:
          description: Whether the descendant is that commit, or comes after it.
          type: boolean
        failure:
          description: The permanent error that stops the app from being compared. Set only if no descendant was named.
          type:
          - string
          - "null"
      required:
      - contained
      type: object
    AncestryRequest:
      additionalProperties: false
      description: Asks whether a revision of the app has a commit in its history.
      properties:
        commit:
          description: "7 to 40 hex digits."
          type: string
        descendant:
          anyOf:
          - "$ref": "#/components/schemas/Revision"
          - type: "null"
          description: The revision to check, with one comma-separated part for each source. The default is the app's target revision.
      required:
      - commit
      type: object
    AppName:
      description: "`NAME` for an app in the control namespace, and `NAMESPACE/NAME` for any other."
      type: string
    AppStatus:
      properties:
        commits:
          description: |-
            The last commit that changed the app, preceded by the last operation's commit if that differs. Argo CD has no
            such field.
          items:
            "$ref": "#/components/schemas/CommitNote"
          type: array
        conditions:
          items:
            "$ref": "#/components/schemas/Condition"
          type: array
        health:
          "$ref": "#/components/schemas/Health"
        history:
          items:
            "$ref": "#/components/schemas/HistoryEntry"
          type: array
        operationState:
          anyOf:
          - "$ref": "#/components/schemas/OperationState"
          - type: "null"
        reconciledAt:
          format: date-time
          type:
          - string
          - "null"
        resources:
          items:
            "$ref": "#/components/schemas/ResourceStatus"
          type: array
        sync:
          "$ref": "#/components/schemas/SyncState"
      required:
      - sync
      - health
      - conditions
      - resources
      - history
      type: object
    Application:
      properties:
        apiVersion:
          type: string
        kind:
          type: string
        metadata: true
        name:
          "$ref": "#/components/schemas/AppName"
          description: The app's name in commands. Argo CD has no such field.
        spec: true
        status:
          "$ref": "#/components/schemas/AppStatus"
      required:
      - apiVersion
      - kind
      - name
      - metadata
      - spec
      - status
      type: object
    ApplicationPage:
      properties:
        continue:
          description: Pass it as `continue` to get the next page.
          type:
          - string
          - "null"
        cursor:
          description: On the last page. Pass it as `since` to get only what has changed.
          type:
          - string
          - "null"
        items:
          description: With `since`, only the apps that have changed.
          items:
            "$ref": "#/components/schemas/Application"
          type: array
        removed:
          description: With `since`, the changed apps that no longer exist or do not match the filters.
          items:
            "$ref": "#/components/schemas/AppName"
          type: array
      required:
      - items
      type: object
    Applied:
      properties:
        change:
          "$ref": "#/components/schemas/Change"
        kind:
          type: string
        name:
          type: string
      required:
      - kind
      - name
      - change
      type: object
    ApplyReply:
      properties:
        notices:
          items:
            type: string
          type: array
        results:
          items:
            "$ref": "#/components/schemas/Applied"
          type: array
      required:
      - results
      - notices
      type: object
    ApplyRequest:
      additionalProperties: false
      properties:
        argoCd:
          anyOf:
          - "$ref": "#/components/schemas/ArgoCdListing"
          - type: "null"
          description: |-
            Ends an import. Apps and ApplicationSets that are still paused from an earlier import of the same Argo CD, and
            are not listed, are removed. Their objects stay in the cluster.
        documents:
          default: []
          items:
            "$ref": "#/components/schemas/Document"
          type: array
        dryRun:
          default: false
          type: boolean
        keepStoredSettings:
          description: Keep the stored settings that a cluster or repository Secret does not set in its `stringData` or metadata.
          type: boolean
        scripts:
          additionalProperties:
            type: string
          description: Replaces the stored library of health scripts.
          type:
          - object
          - "null"
      type: object
    ArgoCdListing:
      additionalProperties: false
      description: The Applications and ApplicationSets that one Argo CD has.
      properties:
        installation:
          description: The uid of its `argocd-cm`.
          type: string
        uids:
          items:
            type: string
          type: array
          uniqueItems: true
      required:
      - installation
      - uids
      type: object
    Change:
      enum:
      - created
      - configured
      - unchanged
      type: string
    Check:
      properties:
        check:
          "$ref": "#/components/schemas/Topic"
        message:
          type: string
        remedy:
          type: string
        status:
          "$ref": "#/components/schemas/CheckStatus"
        subject:
          description: The secret, repository, cluster or renderer that was checked.
          type: string
      required:
      - check
      - status
      - message
      type: object
    CheckStatus:
      oneOf:
      - enum:
        - Passed
        - Failed
        type: string
      - const: Warning
        description: Coracle works, but not as well as it could.
        type: string
      - const: Skipped
        description: The check was not run. The message says why.
        type: string
    ClusterKey:
      description: "A cluster's identity: its server's URL, in lower case and with no trailing slash."
      type: string
    ClusterStatus:
      description: A row of `coracle cluster list`. Fields that do not apply are absent.
      properties:
        apps:
          description: How many apps have the cluster as their destination.
          format: uint
          minimum: 0
          type: integer
        checkedAt:
          format: date-time
          type:
          - string
          - "null"
        clusterResources:
          type: boolean
        eksName:
          type:
          - string
          - "null"
        labels:
          additionalProperties:
            type: string
          default: {}
          type: object
        message:
          type: string
        name:
          type: string
        namespaces:
          description: The namespaces that Coracle may manage. Empty means all.
          items:
            type: string
          type: array
          uniqueItems: true
        readFrom:
          description: The Secret in the control namespace that defines the cluster.
          type:
          - string
          - "null"
        region:
          type:
          - string
          - "null"
        roleArn:
          type:
          - string
          - "null"
        secretArn:
          anyOf:
          - "$ref": "#/components/schemas/SecretArn"
          - type: "null"
        server:
          "$ref": "#/components/schemas/ClusterKey"
        signIn:
          description: "`default`, `eks`, `token` or `certificate`."
          type: string
        status:
          "$ref": "#/components/schemas/Reachability"
      required:
      - name
      - server
      - signIn
      - namespaces
      - clusterResources
      - apps
      - status
      type: object
    CommitNote:
      description: A commit's id, author and subject.
      properties:
        author:
          description: The author's name, without the email address.
          type: string
        message:
          description: The first line of the commit message.
          type: string
        revision:
          "$ref": "#/components/schemas/Revision"
      required:
      - revision
      - author
      - message
      type: object
    CommitStatus:
      properties:
        description:
          type: string
        state:
          "$ref": "#/components/schemas/StatusState"
      required:
      - state
      - description
      type: object
    Condition:
      properties:
        message:
          type: string
        type:
          "$ref": "#/components/schemas/ConditionType"
      required:
      - type
      - message
      type: object
    ConditionType:
      anyOf:
      - enum:
        - ComparisonError
        - InvalidSpecError
        - SyncError
        - DeletionError
        - SharedResourceWarning
        - RepeatedResourceWarning
        - ExcludedResourceWarning
        - ProgressDeadlineWarning
        - RolledBackWarning
        - PausedNotice
        - PinnedNotice
        - SkippedFilesNotice
        type: string
      - const: OrphanedResourceWarning
        description: The app moved to another cluster and left these objects in the old one.
        type: string
      - const: DeletionHeldWarning
        description: Objects were removed from Git and are waiting for `confirm-deletion`.
        type: string
      - const: ManifestWarning
        description: A manifest syncs, but not exactly as it is written.
        type: string
      - const: KubernetesWarning
        description: |-
          The API server warns about an object, for example that its version is deprecated or that it violates Pod
          Security.
        type: string
      - const: UnstableRenderWarning
        description: A chart renders differently each time.
        type: string
      - const: SyncWarning
        description: The last operation skipped something or left something running.
        type: string
      - const: SelfHealWarning
        description: Something keeps changing an object back after self-heal has restored it.
        type: string
      - const: AncestorWarning
        description: |-
          A parent app or an ApplicationSet has not stored the app's definition for this commit, and the app has stopped
          waiting.
        type: string
      - const: ReportWarning
        description: A commit status, a comment or a notification was not delivered, or a subscription cannot be served.
        type: string
      - const: WaitingNotice
        description: A new commit or an automatic sync is waiting. The message says for what.
        type: string
      - const: TruncatedNotice
        description: The status lists only a part of the objects or of the history.
        type: string
      - description: A type that a later release added.
        type: string
    CreateRequest:
      additionalProperties: false
      properties:
        object:
          description: An Application.
        upsert:
          default: false
          description: Replace an existing app of the same name if it differs.
          type: boolean
      required:
      - object
      type: object
    DefinitionPage:
      description: A page of projects or ApplicationSets, in Argo CD's format.
      properties:
        continue:
          description: Pass it as `continue` to get the next page.
          type:
          - string
          - "null"
        items:
          items: true
          type: array
      required:
      - items
      type: object
    DeleteResourceReply:
      description: |-
        An object's identity, which excludes its API version. `group` is empty for the core group, and `namespace` is empty
        for a cluster-scoped object.
      properties:
        group:
          default: ""
          type: string
        held:
          description: Why the deletion needs `confirmed`. If this is set, nothing was deleted.
          type:
          - string
          - "null"
        kind:
          type: string
        name:
          type: string
        namespace:
          default: ""
          type: string
      required:
      - kind
      - name
      type: object
    DeleteResourceRequest:
      additionalProperties: false
      description: Names one of an app's objects. `group` and `namespace` are needed only if several objects match.
      properties:
        confirmed:
          default: false
          description: Delete the object even if it is protected, or if that can lose data.
          type: boolean
        group:
          type:
          - string
          - "null"
        kind:
          description: The kind, matched case-insensitively.
          type: string
        name:
          type: string
        namespace:
          type:
          - string
          - "null"
        orphan:
          default: false
          description: Keep the object's dependents.
          type: boolean
      required:
      - kind
      - name
      type: object
    DiffReply:
      properties:
        items:
          items:
            "$ref": "#/components/schemas/ObjectDiff"
          type: array
        revision:
          anyOf:
          - "$ref": "#/components/schemas/Revision"
          - type: "null"
        status:
          "$ref": "#/components/schemas/SyncStatus"
          description: "`Unknown` if some object could not be compared, in which case `items` is incomplete."
      required:
      - status
      - items
      type: object
    Directory:
      properties:
        exclude:
          default: ""
          type: string
        include:
          default: ""
          type: string
        jsonnet:
          "$ref": "#/components/schemas/Jsonnet"
        recurse:
          default: false
          type: boolean
      type: object
    DoctorReply:
      properties:
        checks:
          items:
            "$ref": "#/components/schemas/Check"
          type: array
      required:
      - checks
      type: object
    Document:
      properties:
        object: true
        origin:
          default: ""
          description: Where the document was read from, for use in messages.
          type: string
      required:
      - object
      type: object
    Edit:
      additionalProperties: false
      properties:
        action:
          "$ref": "#/components/schemas/EditAction"
        path:
          description: The field's path. It starts with `metadata`, `spec`, or `source` for the selected source.
          items:
            type: string
          type: array
      required:
      - path
      - action
      type: object
    EditAction:
      description: A change to one field. List entries are identified by `name`, images by repository, and sync options by key.
      oneOf:
      - enum:
        - unset
        type: string
      - additionalProperties: false
        properties:
          set: true
        required:
        - set
        type: object
      - additionalProperties: false
        description: Adds an entry to a list, replacing any entry with the same identifier.
        properties:
          add: true
        required:
        - add
        type: object
      - additionalProperties: false
        description: Removes the list entry that equals, or is identified by, this text.
        properties:
          remove:
            type: string
        required:
        - remove
        type: object
    EditRequest:
      additionalProperties: false
      description: Changes to an Application. They are applied to the latest stored version, so concurrent edits both take effect.
      properties:
        edits:
          default: []
          items:
            "$ref": "#/components/schemas/Edit"
          type: array
        policy:
          "$ref": "#/components/schemas/PolicyChange"
          default:
            allowEmpty: null
            automated: null
            prune: null
            selfHeal: null
        sourcePosition:
          default: null
          description: The position of the source to edit, counting from 1.
          format: uint
          minimum: 0
          type:
          - integer
          - "null"
      type: object
    ErrorReply:
      properties:
        details:
          items:
            type: string
          type: array
        error:
          type: string
        not_found:
          anyOf:
          - "$ref": "#/components/schemas/NotFound"
          - type: "null"
          description: Set if the request names something that does not exist.
      required:
      - error
      type: object
    ExportPage:
      description: A page of exported documents.
      properties:
        continue:
          description: Pass it as `continue` to get the next page.
          type:
          - string
          - "null"
        items:
          items: true
          type: array
        notices:
          items:
            type: string
          type: array
      required:
      - items
      - notices
      type: object
    Health:
      properties:
        message:
          type: string
        status:
          "$ref": "#/components/schemas/HealthStatus"
      required:
      - status
      type: object
    HealthStatus:
      description: A health status, ordered from best to worst.
      enum:
      - Healthy
      - Suspended
      - Progressing
      - Missing
      - Degraded
      - Unknown
      type: string
    Helm:
      properties:
        apiVersions:
          default: []
          items:
            type: string
          type: array
        fileParameters:
          items:
            "$ref": "#/components/schemas/HelmFileParameter"
          type: array
        ignoreMissingValueFiles:
          default: false
          type: boolean
        kubeVersion:
          default: ""
          type: string
        namespace:
          default: ""
          type: string
        parameters:
          default: []
          items:
            "$ref": "#/components/schemas/HelmParameter"
          type: array
        passCredentials:
          type: boolean
        releaseName:
          default: ""
          type: string
        skipCrds:
          default: false
          type: boolean
        skipSchemaValidation:
          default: false
          type: boolean
        skipTests:
          default: false
          type: boolean
        valueFiles:
          default: []
          items:
            type: string
          type: array
        values:
          default: ""
          type: string
        valuesObject:
          default: null
        version:
          description: "`v3` or `v4`. Any other value leaves the choice to `argocd-cm`."
          type: string
      type: object
    HelmFileParameter:
      properties:
        name:
          default: ""
          type: string
        path:
          default: ""
          type: string
      type: object
    HelmParameter:
      properties:
        forceString:
          default: false
          type: boolean
        name:
          default: ""
          type: string
        value:
          default: ""
          type: string
      type: object
    HistoryEntry:
      properties:
        commit:
          anyOf:
          - "$ref": "#/components/schemas/CommitNote"
          - type: "null"
          description: |-
            The last commit up to `revision` that changed the app. Absent for a chart, and for a sync with a revision
            override.
        deployStartedAt:
          format: date-time
          type: string
        deployedAt:
          format: date-time
          type: string
        id:
          format: uint64
          minimum: 0
          type: integer
        initiatedBy:
          "$ref": "#/components/schemas/Initiator"
        revision:
          "$ref": "#/components/schemas/Revision"
        revisions:
          description: The revision of each source, for an app with several sources.
          items:
            "$ref": "#/components/schemas/Revision"
          type: array
        source:
          "$ref": "#/components/schemas/Source"
        sources:
          items:
            "$ref": "#/components/schemas/Source"
          type: array
      required:
      - id
      - revision
      - deployStartedAt
      - deployedAt
      - source
      - initiatedBy
      type: object
    Initiator:
      properties:
        automated:
          type: boolean
        username:
          type:
          - string
          - "null"
      type: object
    Jsonnet:
      properties:
        extVars:
          default: []
          items:
            "$ref": "#/components/schemas/JsonnetVariable"
          type: array
        libs:
          default: []
          description: Library paths, relative to the repository's root.
          items:
            type: string
          type: array
        tlas:
          default: []
          items:
            "$ref": "#/components/schemas/JsonnetVariable"
          type: array
      type: object
    JsonnetVariable:
      properties:
        code:
          default: false
          type: boolean
        name:
          default: ""
          type: string
        value:
          default: ""
          type: string
      type: object
    Kustomize:
      properties:
        apiVersions:
          default: []
          items:
            type: string
          type: array
        commonAnnotations:
          additionalProperties:
            type: string
          default: {}
          type: object
        commonAnnotationsEnvsubst:
          default: false
          type: boolean
        commonLabels:
          additionalProperties:
            type: string
          default: {}
          type: object
        components:
          default: []
          items:
            type: string
          type: array
        forceCommonAnnotations:
          default: false
          type: boolean
        forceCommonLabels:
          default: false
          type: boolean
        ignoreMissingComponents:
          default: false
          type: boolean
        images:
          default: []
          items:
            type: string
          type: array
        kubeVersion:
          default: ""
          type: string
        labelIncludeTemplates:
          default: false
          type: boolean
        labelWithoutSelector:
          default: false
          type: boolean
        namePrefix:
          default: ""
          type: string
        nameSuffix:
          default: ""
          type: string
        namespace:
          default: ""
          type: string
        patches:
          default: []
          description: Patches in the format of a kustomization file.
          items: true
          type: array
        replicas:
          default: []
          items:
            "$ref": "#/components/schemas/KustomizeReplica"
          type: array
      type: object
    KustomizeReplica:
      properties:
        count:
          default: null
          description: A number, or a string that contains one.
        name:
          default: ""
          type: string
      type: object
    LogsRequest:
      additionalProperties: false
      properties:
        container:
          description: The container to read. The default is the failing container, or else the Pod's default container.
          type:
          - string
          - "null"
        objects:
          "$ref": "#/components/schemas/ObjectFilter"
          default:
            group: null
            kind: null
            name: null
            namespace: null
          description: Selects these Pods, or the Pods beneath these objects. The default is the failing Pod, or else all Pods.
        previous:
          default: false
          description: Return the logs from before the container's last restart.
          type: boolean
        publicKey:
          description: An X25519 public key in base64, generated for this request. The response is encrypted to it.
          type: string
        tail:
          description: How many lines to return from each Pod, from 1 to 10,000.
          format: uint32
          minimum: 0
          type: integer
      required:
      - publicKey
      - tail
      type: object
    NotFound:
      properties:
        kind:
          description: "`app`, `set`, `project`, `cluster` or `registered repository`."
          type: string
        name:
          type: string
      required:
      - kind
      - name
      type: object
    ObjectDiff:
      description: One object that differs, with Secret values masked. A side is absent if the object does not exist on that side.
      properties:
        group:
          default: ""
          type: string
        kind:
          type: string
        live: true
        name:
          type: string
        namespace:
          default: ""
          type: string
        note:
          type: string
        target: true
      required:
      - kind
      - name
      type: object
    ObjectFilter:
      additionalProperties: false
      description: Selects some of an app's objects. An absent field matches any value.
      properties:
        group:
          default: null
          type:
          - string
          - "null"
        kind:
          default: null
          description: The kind, matched case-insensitively.
          type:
          - string
          - "null"
        name:
          default: null
          type:
          - string
          - "null"
        namespace:
          default: null
          type:
          - string
          - "null"
      type: object
    ObjectKey:
      description: |-
        An object's identity, which excludes its API version. `group` is empty for the core group, and `namespace` is empty
        for a cluster-scoped object.
      properties:
        group:
          default: ""
          type: string
        kind:
          type: string
        name:
          type: string
        namespace:
          default: ""
          type: string
      required:
      - kind
      - name
      type: object
    OperationOrigin:
      properties:
        initiatedBy:
          "$ref": "#/components/schemas/Initiator"
      required:
      - initiatedBy
      type: object
    OperationPhase:
      enum:
      - Running
      - Succeeded
      - Failed
      - Error
      type: string
    OperationState:
      properties:
        deadline:
          format: date-time
          type: string
        dryRun:
          type: boolean
        finishedAt:
          format: date-time
          type:
          - string
          - "null"
        id:
          type: string
        message:
          type: string
        operation:
          "$ref": "#/components/schemas/OperationOrigin"
        phase:
          "$ref": "#/components/schemas/OperationPhase"
        reason:
          anyOf:
          - "$ref": "#/components/schemas/Reason"
          - type: "null"
        retryCount:
          format: uint32
          minimum: 0
          type: integer
        startedAt:
          format: date-time
          type: string
        syncResult:
          "$ref": "#/components/schemas/SyncResult"
      required:
      - id
      - phase
      - message
      - operation
      - startedAt
      - deadline
      - retryCount
      - syncResult
      type: object
    PluginCall:
      properties:
        env:
          default: []
          items:
            "$ref": "#/components/schemas/PluginVariable"
          type: array
        name:
          default: ""
          description: The plugin's name. If it is empty, the plugin whose discovery rule matches the folder is run.
          type: string
        parameters:
          default: []
          items:
            "$ref": "#/components/schemas/PluginParameter"
          type: array
      type: object
    PluginParameter:
      properties:
        array:
          items:
            type: string
          type:
          - array
          - "null"
        map:
          additionalProperties:
            type: string
          type:
          - object
          - "null"
        name:
          default: ""
          type: string
        string:
          type:
          - string
          - "null"
      type: object
    PluginVariable:
      properties:
        name:
          default: ""
          type: string
        value:
          default: ""
          type: string
      type: object
    PodProblem:
      anyOf:
      - const: ImagePull
        description: A container's image cannot be pulled.
        type: string
      - const: ContainerConfig
        description: A container's configuration cannot be built, usually because a Secret or a ConfigMap is missing.
        type: string
      - const: Unschedulable
        description: No node can take the Pod.
        type: string
      - const: Crashed
        description: A container has exited with an error, or keeps restarting.
        type: string
      - const: NotReady
        description: The Pod is running, and is not ready.
        type: string
      - description: A problem that a later release added.
        type: string
    PolicyChange:
      additionalProperties: false
      description: The sync policy changes made by `app set`. Unset fields are left unchanged.
      properties:
        allowEmpty:
          default: null
          type:
          - boolean
          - "null"
        automated:
          default: null
          type:
          - boolean
          - "null"
        prune:
          default: null
          type:
          - boolean
          - "null"
        selfHeal:
          default: null
          type:
          - boolean
          - "null"
      type: object
    PreviewReply:
      description: What merging a pull or merge request would do.
      properties:
        head:
          "$ref": "#/components/schemas/Revision"
          description: The head commit of the pull request that was previewed.
        markdown:
          type: string
        status:
          "$ref": "#/components/schemas/CommitStatus"
      required:
      - head
      - status
      - markdown
      type: object
    QueryRequest:
      additionalProperties: false
      description: Selects a revision other than the app's target revision, or supplies objects that were rendered elsewhere.
      properties:
        concealed:
          description: Mask every value in the diff, because the objects contain decrypted data.
          type: boolean
        objects:
          default: null
          items: true
          type:
          - array
          - "null"
        revision:
          default: null
          type:
          - string
          - "null"
      type: object
    Reachability:
      description: A cluster's connection status, with Argo CD's names.
      enum:
      - Successful
      - Failed
      - Unknown
      type: string
    Reason:
      anyOf:
      - enum:
        - TimedOut
        - Terminated
        - Superseded
        - ApplyFailed
        - HookFailed
        - PruneFailed
        - Degraded
        - ComparisonFailed
        type: string
      - description: A reason that a later release added.
        type: string
      description: Why an operation did not succeed.
    RefreshRequest:
      additionalProperties: false
      properties:
        hard:
          default: false
          description: Render again and dry-run every object, ignoring cached results.
          type: boolean
      type: object
    RepoUrl:
      description: A checked URL of a Git repository, a chart repository or a registry, kept as it was written.
      type: string
    RepositoryStatus:
      properties:
        checkedAt:
          format: date-time
          type:
          - string
          - "null"
        hasCredential:
          type: boolean
        inUse:
          description: Whether any app uses the repository.
          type: boolean
        lastWebhookAt:
          format: date-time
          type:
          - string
          - "null"
        message:
          type: string
        projects:
          description: The projects that have their own Secret for the repository.
          items:
            type: string
          type: array
        repo:
          type: string
      required:
      - repo
      - hasCredential
      - inUse
      type: object
    RequestStatus:
      properties:
        done:
          type: boolean
        error:
          description: Why the request was not carried out.
          type:
          - string
          - "null"
        operationState:
          anyOf:
          - "$ref": "#/components/schemas/OperationState"
          - type: "null"
        result:
          description: "A query's answer: a [`DiffReply`], or an array of manifests."
      required:
      - done
      type: object
    ResourceResult:
      description: |-
        An object's identity, which excludes its API version. `group` is empty for the core group, and `namespace` is empty
        for a cluster-scoped object.
      properties:
        group:
          default: ""
          type: string
        hookType:
          type:
          - string
          - "null"
        kind:
          type: string
        message:
          type: string
        name:
          type: string
        namespace:
          default: ""
          type: string
        requiresPruning:
          description: Whether the object was removed from Git and was kept only because pruning is off.
          type: boolean
        status:
          "$ref": "#/components/schemas/ResultCode"
        syncPhase:
          default: ""
          description: "`PreSync`, `Sync` and so on. Results come in the order of phase and wave."
          type: string
        syncWave:
          default: 0
          format: int64
          type: integer
      required:
      - kind
      - name
      - status
      - message
      type: object
    ResourceStatus:
      description: |-
        An object's identity, which excludes its API version. `group` is empty for the core group, and `namespace` is empty
        for a cluster-scoped object.
      properties:
        addedFields:
          description: Up to ten fields that Git does not state and that someone else has set. They are not drift.
          items:
            "$ref": "#/components/schemas/AddedField"
          type: array
        group:
          default: ""
          type: string
        health:
          anyOf:
          - "$ref": "#/components/schemas/Health"
          - type: "null"
        kind:
          type: string
        message:
          description: Why the object is not Synced, if a diff would not show the reason.
          type: string
        name:
          type: string
        namespace:
          default: ""
          type: string
        requiresPruning:
          type: boolean
        status:
          "$ref": "#/components/schemas/SyncStatus"
        version:
          type: string
        warnings:
          description: Up to ten warnings that the API server sends about the object's manifest.
          items:
            type: string
          type: array
      required:
      - kind
      - name
      - version
      - status
      type: object
    RestartReply:
      properties:
        results:
          items:
            "$ref": "#/components/schemas/Restarted"
          type: array
      required:
      - results
      type: object
    RestartRequest:
      additionalProperties: false
      properties:
        all:
          default: false
          description: Restart every matching workload. If false, the filter must match exactly one.
          type: boolean
        objects:
          "$ref": "#/components/schemas/ObjectFilter"
          default:
            group: null
            kind: null
            name: null
            namespace: null
      type: object
    Restarted:
      description: |-
        An object's identity, which excludes its API version. `group` is empty for the core group, and `namespace` is empty
        for a cluster-scoped object.
      properties:
        error:
          description: Why the workload was not restarted.
          type:
          - string
          - "null"
        group:
          default: ""
          type: string
        kind:
          type: string
        name:
          type: string
        namespace:
          default: ""
          type: string
      required:
      - kind
      - name
      type: object
    ResultCode:
      enum:
      - Pending
      - Synced
      - SyncFailed
      - Pruned
      - PruneSkipped
      type: string
    Revision:
      description: |-
        A full commit id in lower case, a chart version, or a `sha256:` digest. For an app with several sources, their
        revisions are joined by commas.
      type: string
    SealedLogs:
      description: A [`LogsReply`] that only the requester can decrypt.
      properties:
        sealed:
          description: |-
            Base64 of HPKE's encapsulated key and ciphertext (RFC 9180: X25519, HKDF-SHA256, AES-256-GCM; `info` is
            `coracle sealed record 1`). The plain text is JSON, compressed with zstd.
          type: string
      required:
      - sealed
      type: object
    SecretArn:
      description: A secret's ARN, followed by `:KEY` to take one key of a JSON secret, as ECS writes it.
      type: string
    Selector:
      description: "`GROUP:KIND:NAME` or `GROUP:KIND:NAMESPACE/NAME`, where `*` matches any value."
      type: string
    Source:
      description: An Application's `spec.source`, or one of its `spec.sources`.
      properties:
        chart:
          type: string
        directory:
          anyOf:
          - "$ref": "#/components/schemas/Directory"
          - type: "null"
        helm:
          anyOf:
          - "$ref": "#/components/schemas/Helm"
          - type: "null"
        kustomize:
          anyOf:
          - "$ref": "#/components/schemas/Kustomize"
          - type: "null"
        path:
          default: ""
          description: Empty means the repository's root.
          type: string
        plugin:
          anyOf:
          - "$ref": "#/components/schemas/PluginCall"
          - type: "null"
        ref:
          description: "The name by which other sources refer to this source's files, as `$ALIAS/…`."
          type: string
        repoURL:
          "$ref": "#/components/schemas/RepoUrl"
        tagPrefix:
          type: string
        targetRevision:
          default: ""
          description: Empty means `HEAD`, or the latest version.
          type: string
      required:
      - repoURL
      type: object
    StatusState:
      oneOf:
      - enum:
        - pending
        - success
        - failure
        type: string
      - const: abandoned
        description: The commit will get no result, because it was superseded.
        type: string
    SyncRequest:
      additionalProperties: false
      properties:
        dryRun:
          default: false
          type: boolean
        force:
          default: false
          description: Delete and recreate objects whose immutable fields have changed.
          type: boolean
        prune:
          default: false
          type: boolean
        resources:
          default: []
          description: If not empty, sync only these objects and run no hooks.
          items:
            "$ref": "#/components/schemas/Selector"
          type: array
        revision:
          default: null
          type:
          - string
          - "null"
        rollback:
          default: null
          description: The id of the history entry to roll back to.
          format: uint64
          minimum: 0
          type:
          - integer
          - "null"
      type: object
    SyncResult:
      properties:
        omitted:
          description: How many results did not fit in the reply.
          format: uint
          minimum: 0
          type:
          - integer
          - "null"
        resources:
          items:
            "$ref": "#/components/schemas/ResourceResult"
          type: array
        revision:
          anyOf:
          - "$ref": "#/components/schemas/Revision"
          - type: "null"
        revisions:
          description: The revision of each source, for an app with several sources.
          items:
            "$ref": "#/components/schemas/Revision"
          type: array
      required:
      - resources
      type: object
    SyncState:
      properties:
        revision:
          anyOf:
          - "$ref": "#/components/schemas/Revision"
          - type: "null"
        revisions:
          description: The revision of each source, for an app with several sources.
          items:
            "$ref": "#/components/schemas/Revision"
          type: array
        status:
          "$ref": "#/components/schemas/SyncStatus"
      required:
      - status
      type: object
    SyncStatus:
      description: A sync status, ordered from best to worst.
      enum:
      - Synced
      - OutOfSync
      - Unknown
      type: string
    Topic:
      anyOf:
      - enum:
        - credentials
        - api
        - table
        - worker
        - secret
        - sweep
        - deadLetters
        - repository
        - webhook
        - cluster
        - rights
        - renderer
        type: string
      - description: A check that a later release added.
        type: string
      description: What a check covers, in display order.
    TreeNode:
      description: |-
        An object's identity, which excludes its API version. `group` is empty for the core group, and `namespace` is empty
        for a cluster-scoped object.
      properties:
        group:
          default: ""
          type: string
        health:
          anyOf:
          - "$ref": "#/components/schemas/Health"
          - type: "null"
        kind:
          type: string
        name:
          type: string
        namespace:
          default: ""
          type: string
        parent:
          anyOf:
          - "$ref": "#/components/schemas/ObjectKey"
          - type: "null"
        podProblem:
          anyOf:
          - "$ref": "#/components/schemas/PodProblem"
          - type: "null"
          description: Why a Pod is not Healthy, if the cause is a common one.
        warning:
          description: The object's latest warning event, if it is not Healthy.
          type: string
      required:
      - kind
      - name
      type: object
    TreeReply:
      description: An app's objects and the objects that their controllers created, down to Pods.
      properties:
        nodes:
          description: Each node comes after its parent. The app's own objects have no parent.
          items:
            "$ref": "#/components/schemas/TreeNode"
          type: array
        notices:
          description: What could not be read, or did not fit.
          items:
            type: string
          type: array
        orphaned:
          description: The objects in the app's namespace that belong to no app. Absent unless the project has `orphanedResources`.
          items:
            "$ref": "#/components/schemas/ObjectKey"
          type:
          - array
          - "null"
      required:
      - nodes
      type: object
    ValidationRequest:
      additionalProperties: false
      description: An object to validate. The type has no `Debug`, because the object may be a Secret.
      properties:
        keepStoredSettings:
          default: false
          description: Keep the stored settings that the Secret does not set, as in an apply.
          type: boolean
        object:
          description: An Application, or a repository's Secret.
      required:
      - object
      type: object
  securitySchemes:
    iam:
      description: AWS Signature Version 4 for `execute-api`
      in: header
      name: Authorization
      type: apiKey
    token:
      scheme: bearer
      type: http
info:
  description: Generated from the code by `make openapi`. On AWS, requests under /api/v1 are signed with SigV4; under `coracle serve` they carry its bearer token. Without either the answer is 401, or API Gateway's own 403. If a route returns `Accepted`, poll `requests/{id}` for its status. A query's `x-result` is the schema of `result`.
  title: Coracle
  version: "1"
openapi: 3.1.0
paths:
  /api/v1/applications:
    get:
      parameters:
      - in: query
        name: appNamespace
        required: false
        schema:
          type:
          - string
          - "null"
      - in: query
        name: brief
        required: false
        schema:
          default: false
          type: boolean
      - in: query
        name: consistentRead
        required: false
        schema:
          description: |-
            If `false`, the reads cost half as much and may miss the last second's writes. A request with `since` finds
            those.
          type:
          - boolean
          - "null"
      - in: query
        name: continue
        required: false
        schema:
          description: The `continue` token of the previous page.
          type:
          - string
          - "null"
      - in: query
        name: name
        required: false
        schema:
          type:
          - string
          - "null"
      - in: query
        name: project
        required: false
        schema:
          default: []
          description: Another name for `projects`.
          items:
            type: string
          type: array
      - in: query
        name: projects
        required: false
        schema:
          default: []
          items:
            type: string
          type: array
      - in: query
        name: repo
        required: false
        schema:
          anyOf:
          - "$ref": "#/components/schemas/RepoUrl"
          - type: "null"
          description: The URL of one of the app's sources.
      - in: query
        name: selector
        required: false
        schema:
          description: A label selector, such as `env=prod,tier!=db`.
          type:
          - string
          - "null"
      - in: query
        name: since
        required: false
        schema:
          description: |-
            The `cursor` of an earlier reply with the same filters. The reply then has only what has changed, or the status
            410 if the client must list again.
          type:
          - string
          - "null"
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/ApplicationPage"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: A page of apps, or with `since` their changes. With `brief`, objects, results and history are left out
    post:
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/CreateRequest"
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/ApplyReply"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: Define an app
  /api/v1/applications/{name}:
    delete:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      - in: query
        name: cascade
        required: false
        schema:
          type:
          - boolean
          - "null"
      responses:
        "202":
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Start deleting an app and, by default, its objects. GET returns 404 once that is done
    get:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Application"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: One app
  /api/v1/applications/{name}/ancestry:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/AncestryRequest"
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Ask whether a commit is in what the app has deployed
      x-result:
        "$ref": "#/components/schemas/AncestryReply"
  /api/v1/applications/{name}/confirm-deletion:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Delete the app's objects that are waiting for confirmation
  /api/v1/applications/{name}/current-manifests:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Ask what the app's target revision renders. Viewers may call this
      x-result:
        items: true
        type: array
  /api/v1/applications/{name}/delete-resource:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/DeleteResourceRequest"
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Delete one of the app's objects (administrators)
      x-result:
        "$ref": "#/components/schemas/DeleteResourceReply"
  /api/v1/applications/{name}/diff:
    get:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/DiffReply"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: The last comparison's differences, with Secret values masked
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/QueryRequest"
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Ask for a diff of another revision, or of objects rendered elsewhere
      x-result:
        "$ref": "#/components/schemas/DiffReply"
  /api/v1/applications/{name}/edit:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/EditRequest"
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/ApplyReply"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: Change some of an app's definition
  /api/v1/applications/{name}/logs:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/LogsRequest"
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Ask for a Pod's last lines, sealed to the caller's key
      x-result:
        "$ref": "#/components/schemas/SealedLogs"
  /api/v1/applications/{name}/manifests:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/QueryRequest"
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Ask what a revision renders, with Secret values masked
      x-result:
        items: true
        type: array
  /api/v1/applications/{name}/pause:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "202":
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Stop automation
  /api/v1/applications/{name}/refresh:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/RefreshRequest"
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Ask for a comparison
  /api/v1/applications/{name}/requests/{id}:
    get:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - in: path
        name: id
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/RequestStatus"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: A command's status. Answers are kept for an hour
  /api/v1/applications/{name}/restart:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/RestartRequest"
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Restart workloads
      x-result:
        "$ref": "#/components/schemas/RestartReply"
  /api/v1/applications/{name}/resume:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "202":
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Resume automation
  /api/v1/applications/{name}/sync:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/SyncRequest"
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Ask for a sync or a rollback
  /api/v1/applications/{name}/sync-policy:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/PolicyChange"
      responses:
        "202":
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Change the given fields of the sync policy
  /api/v1/applications/{name}/terminate-op:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "200":
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: End the running operation, and kill its hooks
  /api/v1/applications/{name}/tree:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Ask for the app's objects, down to Pods
      x-result:
        "$ref": "#/components/schemas/TreeReply"
  /api/v1/applications/{name}/validate-edit:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/EditRequest"
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Ask a worker to render an app with these changes, and store nothing
  /api/v1/applicationsets:
    get:
      parameters:
      - in: query
        name: continue
        required: false
        schema:
          anyOf:
          - "$ref": "#/components/schemas/AppName"
          - type: "null"
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/DefinitionPage"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: A page of ApplicationSets
  /api/v1/applicationsets/{name}:
    delete:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      - in: query
        name: cascade
        required: false
        schema:
          type:
          - boolean
          - "null"
      responses:
        "202":
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Start deleting a set and, by default, its apps. GET returns 404 once that is done
    get:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema: true
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: One set, with `health`, `conditions` and `resources` in its status
  /api/v1/applicationsets/{name}/confirm-deletion:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Delete the set's apps that are waiting for confirmation
  /api/v1/applicationsets/{name}/generate:
    post:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema: true
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Ask what the set in the body would generate
      x-result:
        items: true
        type: array
  /api/v1/applicationsets/{name}/requests/{id}:
    get:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - in: path
        name: id
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/RequestStatus"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: A command's status
  /api/v1/clusters:
    delete:
      parameters:
      - in: query
        name: id
        required: true
        schema:
          type: string
      responses:
        "200":
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: Remove a cluster that no app uses. Nothing in it is deleted
    get:
      parameters:
      - in: query
        name: continue
        required: false
        schema:
          description: The last `server` of the previous page.
          type:
          - string
          - "null"
      - in: query
        name: id
        required: false
        schema:
          description: Return only the cluster with this name or URL.
          type:
          - string
          - "null"
      - in: query
        name: limit
        required: false
        schema:
          description: The maximum number of clusters to return. A shorter page is the last page.
          format: uint
          minimum: 1
          type:
          - integer
          - "null"
      responses:
        "200":
          content:
            application/json:
              schema:
                items:
                  "$ref": "#/components/schemas/ClusterStatus"
                type: array
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: The default cluster and those that are registered, as their last drift checks found them
  /api/v1/clusters/confirm:
    post:
      parameters:
      - in: query
        name: id
        required: true
        schema:
          type: string
      responses:
        "200":
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: Confirm that the cluster at this URL was replaced
  /api/v1/definitions:
    post:
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/ApplyRequest"
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/ApplyReply"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: Check definitions, and store all or none
  /api/v1/doctor:
    get:
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/DoctorReply"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: The checks that need no worker
    post:
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Ask a worker for the other checks
      x-result:
        "$ref": "#/components/schemas/DoctorReply"
  /api/v1/doctor/requests/{id}:
    get:
      parameters:
      - in: path
        name: id
        required: true
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/RequestStatus"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: The request's status
  /api/v1/export:
    get:
      parameters:
      - in: query
        name: continue
        required: false
        schema:
          description: |-
            The `continue` token of the previous page: a section's name, a colon, and the last key returned from that
            section.
          type:
          - string
          - "null"
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/ExportPage"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: Export a page of definitions, with no credentials and with secret parameters masked
  /api/v1/export/unmasked:
    post:
      parameters:
      - in: query
        name: continue
        required: false
        schema:
          description: |-
            The `continue` token of the previous page: a section's name, a colon, and the last key returned from that
            section.
          type:
          - string
          - "null"
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/ExportPage"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: Export a page with secret parameters (administrators)
  /api/v1/previews:
    get:
      parameters:
      - in: query
        name: number
        required: true
        schema:
          format: uint64
          minimum: 0
          type: integer
      - in: query
        name: repo
        required: true
        schema:
          "$ref": "#/components/schemas/RepoUrl"
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/PreviewReply"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: The full preview of an open pull or merge request
  /api/v1/previews/repeat:
    post:
      parameters:
      - in: query
        name: number
        required: true
        schema:
          format: uint64
          minimum: 0
          type: integer
      - in: query
        name: repo
        required: true
        schema:
          "$ref": "#/components/schemas/RepoUrl"
      responses:
        "202":
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Run a pull request's preview again
  /api/v1/projects:
    get:
      parameters:
      - in: query
        name: continue
        required: false
        schema:
          anyOf:
          - "$ref": "#/components/schemas/AppName"
          - type: "null"
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/DefinitionPage"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: A page of AppProjects
  /api/v1/projects/{name}:
    delete:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "200":
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: Remove a project that no app is in
    get:
      parameters:
      - in: path
        name: name
        required: true
        schema:
          type: string
      - description: The namespace, if it is not the control namespace
        in: query
        name: appNamespace
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema: true
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: One AppProject. `default` always exists
  /api/v1/repositories:
    delete:
      parameters:
      - in: query
        name: id
        required: true
        schema:
          description: |-
            The repository's URL, or its name in the list. A trailing `*` selects the credential for all URLs with that
            prefix.
          type: string
      - in: query
        name: project
        required: false
        schema:
          description: The project that the Secret is scoped to.
          type:
          - string
          - "null"
      responses:
        "200":
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: Remove a repository's Secret
    get:
      parameters:
      - in: query
        name: continue
        required: false
        schema:
          description: The last `repo` of the previous page.
          type:
          - string
          - "null"
      - in: query
        name: limit
        required: false
        schema:
          description: The maximum number of repositories to return. A shorter page is the last page.
          format: uint
          minimum: 1
          type:
          - integer
          - "null"
      responses:
        "200":
          content:
            application/json:
              schema:
                items:
                  "$ref": "#/components/schemas/RepositoryStatus"
                type: array
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: Repositories that are registered, in use, or named by a webhook
  /api/v1/validations:
    post:
      requestBody:
        content:
          application/json:
            schema:
              "$ref": "#/components/schemas/ValidationRequest"
      responses:
        "202":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/Accepted"
          description: Stored, and in progress
        default:
          "$ref": "#/components/responses/Error"
      summary: Ask a worker to render an app or reach a repository, and store nothing
  /api/v1/validations/requests/{id}:
    get:
      parameters:
      - in: path
        name: id
        required: true
        schema:
          type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                "$ref": "#/components/schemas/RequestStatus"
          description: Done
        default:
          "$ref": "#/components/responses/Error"
      summary: The request's status
  /api/webhook:
    post:
      responses:
        "200":
          description: Authentic but ignored
        "202":
          description: Accepted
        "400":
          description: Malformed
        "401":
          description: Not authentic
        "503":
          description: The secret or the queue is unavailable
      security: []
      summary: A push or pull request event, with its signature or token
  /healthz:
    get:
      responses:
        "200":
          description: Healthy
        "503":
          description: Not healthy
      security: []
      summary: Whether the table can be written, and `reconcile` has recently read both secrets
  /webhooks/github:
    post:
      responses:
        "200":
          description: Authentic but ignored
        "202":
          description: Accepted
        "400":
          description: Malformed
        "401":
          description: Not authentic
        "503":
          description: The secret or the queue is unavailable
      security: []
      summary: A push or pull request event, with its signature or token
  /webhooks/gitlab:
    post:
      responses:
        "200":
          description: Authentic but ignored
        "202":
          description: Accepted
        "400":
          description: Malformed
        "401":
          description: Not authentic
        "503":
          description: The secret or the queue is unavailable
      security: []
      summary: A push or pull request event, with its signature or token
security:
- token: []
- iam: []
