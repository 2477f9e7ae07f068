AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Coracle keeps EKS clusters equal to what Git says, with no controller running anywhere.

# Some of these become environment variables. Their patterns admit only what the functions can start with, and their
# lengths keep each function within Lambda's 4 KB of variables.
Parameters:
  ClusterName:
    Type: String
    Description: >-
      The default cluster: an EKS cluster in this account and region, with the authentication mode API or
      API_AND_CONFIG_MAP. Coracle becomes an administrator of it. Without one, you add every cluster yourself.
    Default: ""
    AllowedPattern: "([0-9A-Za-z][A-Za-z0-9_-]{0,99})?"
    ConstraintDescription: must be the name of an EKS cluster, and not its ARN
  # This is asked after the build, so the pattern admits only what was built. make deploy sets it and the default.
  Architecture:
    Type: String
    Description: The functions' processor. arm64 is untested.
    Default: x86_64
    AllowedValues: [x86_64, arm64]
    AllowedPattern: x86_64
    ConstraintDescription: must be the one that was built, which make deploy ARCHITECTURE=NAME chooses
  ControlNamespace:
    Type: String
    Description: Apps in this namespace go by their bare names.
    Default: argocd
    AllowedPattern: "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
    ConstraintDescription: must be the name of a Kubernetes namespace
  SyncTimeout:
    Type: String
    Description: How long a sync may take, unless its app sets coracle/sync-timeout.
    Default: 15m
    # The functions do not start with a duration outside 1s to 24h. The choices begin with seconds, minutes and hours.
    AllowedPattern: "(([1-9][0-9]{0,3}|[1-7][0-9]{4}|8[0-5][0-9]{3}|86[0-3][0-9]{2}|86400)s?|([1-9][0-9]{0,2}|1[0-3][0-9]{2}|14[0-3][0-9])m([0-5]?[0-9]s)?|([1-9]|1[0-9]|2[0-3])h([0-5]?[0-9]m)?([0-5]?[0-9]s)?|(1440m|24h(0m)?)(0s)?)"
    ConstraintDescription: must be from 1s to 24h, in whole numbers, such as 90s, 10m or 1h30m
  DriftInterval:
    Type: String
    Description: How often repositories and clusters are checked when no webhook arrives.
    Default: 3m
    # The same, but from 60s: the sweep runs once a minute, and apps would read as Unknown between its runs.
    AllowedPattern: "(([6-9][0-9]|[1-9][0-9]{2,3}|[1-7][0-9]{4}|8[0-5][0-9]{3}|86[0-3][0-9]{2}|86400)s?|([1-9][0-9]{0,2}|1[0-3][0-9]{2}|14[0-3][0-9])m([0-5]?[0-9]s)?|([1-9]|1[0-9]|2[0-3])h([0-5]?[0-9]m)?([0-5]?[0-9]s)?|(1440m|24h(0m)?)(0s)?)"
    ConstraintDescription: must be from 1m to 24h, in whole numbers, such as 90s, 10m or 1h30m
  HostAliases:
    Type: String
    Description: Other names of your Git hosts, as alias=host,alias=host.
    Default: ""
    MaxLength: 2048
    AllowedPattern: "[ ,]*([A-Za-z0-9][A-Za-z0-9._-]{0,252}(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))? *= *[A-Za-z0-9][A-Za-z0-9._-]{0,252}(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))? *(,[ ,]*|$))*"
    ConstraintDescription: must be pairs of host names such as ssh.example.com=git.example.com, in up to 2,048 characters
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 7, 14, 30, 90, 180, 365]
  AlarmEmail:
    Type: String
    Description: An address to subscribe to the alarms' topic.
    Default: ""
    AllowedPattern: "([^@]+@[^@]+)?"
    ConstraintDescription: must be one email address
  EnableCloudWatchDashboard:
    Type: String
    Description: Whether to create a CloudWatch dashboard, which costs $3 a month beyond an account's first three.
    Default: "false"
    AllowedValues: ["true", "false"]
  PermissionsBoundaryArn:
    Type: String
    Description: A managed policy to set as the permissions boundary of every role.
    Default: ""
    AllowedPattern: "(arn:aws[a-z-]*:iam::([0-9]{12}|aws):policy/[^* ]+)?"
    ConstraintDescription: must be the ARN of an IAM policy
  KmsKeyArn:
    Type: String
    Description: A symmetric KMS key in this region, to encrypt the stack's data with. Read the manual for its key policy.
    Default: ""
    AllowedPattern: "(arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)?"
    ConstraintDescription: must be the ARN of a KMS key, and not an alias or a key id
  DomainName:
    Type: String
    Description: A domain of your own for the API and the webhooks, such as coracle.example.com. It needs CertificateArn.
    Default: ""
    MaxLength: 253
    AllowedPattern: "(([a-z0-9]([a-z0-9-]*[a-z0-9])?[.])+[a-z][a-z0-9-]*[a-z0-9])?"
    ConstraintDescription: must be a domain name in lower case, such as coracle.example.com
  CertificateArn:
    Type: String
    Description: An ACM certificate for DomainName, in this account and region.
    Default: ""
    AllowedPattern: "(arn:aws[a-z-]*:acm:[a-z0-9-]+:[0-9]{12}:certificate/[A-Za-z0-9-]+)?"
    ConstraintDescription: must be the ARN of an ACM certificate
  HostedZoneId:
    Type: String
    Description: A Route 53 hosted zone in this account, in which to create the record for DomainName.
    Default: ""
    AllowedPattern: "(Z[A-Z0-9]{1,31})?"
    ConstraintDescription: must be the id of a hosted zone, without /hostedzone/
  SubnetIds:
    Type: String
    Description: For clusters with private endpoints, subnets with a route to a NAT gateway, as id,id.
    Default: ""
    AllowedPattern: "(subnet-[0-9a-f]+(,subnet-[0-9a-f]+)*)?"
  SecurityGroupIds:
    Type: String
    Description: With SubnetIds, security groups that the clusters admit on port 443, as id,id.
    Default: ""
    AllowedPattern: "(sg-[0-9a-f]+(,sg-[0-9a-f]+)*)?"
  ProxyUrl:
    Type: String
    Description: A proxy for everything that reconcile calls, as http://HOST:PORT. A private one needs SubnetIds.
    Default: ""
    # Every user of the CLI can read the stack's parameters, and the guided deployment requires a hidden one.
    MaxLength: 256
    AllowedPattern: "(https?://(((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])[.]){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])|([A-Za-z0-9_-]+[.])*[A-Za-z][A-Za-z0-9_-]*[.]?)(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?/?)?"
    ConstraintDescription: must be http://HOST:PORT or https://HOST:PORT, with no user name or password
  NoProxy:
    Type: String
    Description: With ProxyUrl, the domains, addresses and CIDR ranges to call directly, as host,host.
    Default: ""
    MaxLength: 1024
    AllowedPattern: '[A-Za-z0-9 ,.:*/_\[\]-]*'
    ConstraintDescription: must be domains, addresses and CIDR ranges with commas between them, in up to 1,024 characters
  OtherRoleArns:
    Type: String
    Description: Roles that Coracle may assume to reach clusters, besides those under the path /coracle/, as arn,arn.
    Default: ""
    AllowedPattern: "(arn:[^, ]+(,arn:[^, ]+)*)?"
  OtherSecretArns:
    Type: String
    Description: Secrets that hold credentials, besides this account's whose names begin with coracle/, as arn,arn.
    Default: ""
    AllowedPattern: "(arn:[^, ]+(,arn:[^, ]+)*)?"
  SopsKeyArns:
    Type: String
    Description: KMS keys that Coracle may decrypt SOPS files with, as arn,arn.
    Default: ""
    AllowedPattern: "(arn:[^, ]+(,arn:[^, ]+)*)?"
  SopsAgeKeyArn:
    Type: String
    Description: A secret, named coracle/... or listed in OtherSecretArns, that holds age keys for SOPS files.
    Default: ""
    MaxLength: 256
    AllowedPattern: "(arn:aws[a-z-]*:secretsmanager:[a-z]{2,4}(-[a-z]{1,10}){1,2}-[0-9]{1,2}:[0-9]{12}:secret:[A-Za-z0-9/_+=.@-]+(:[A-Za-z0-9/_+=.@-]+)?:*)?"
    ConstraintDescription: must be the ARN of a Secrets Manager secret, with an optional :JSON_KEY and no version
  SnsTopicArns:
    Type: String
    Description: SNS topics that Coracle may publish notifications to, as arn,arn.
    Default: ""
    AllowedPattern: "(arn:[^, ]+(,arn:[^, ]+)*)?"
  EventBusArns:
    Type: String
    Description: EventBridge buses that Coracle may put notifications on, as arn,arn.
    Default: ""
    AllowedPattern: "(arn:[^, ]+(,arn:[^, ]+)*)?"
  EnablePlugins:
    Type: String
    Description: Whether to create the function that runs plugins. A PluginLayerArn creates it too.
    Default: "false"
    AllowedValues: ["true", "false"]
  PluginLayerArn:
    Type: String
    Description: A version of a Lambda layer that holds the programs of your plugins.
    Default: ""
    AllowedPattern: "(arn:[^*, ]+)?"
  ExistingTable:
    Type: String
    Description: The name of a table to use in place of a new one, such as a deleted stack's or a restored one.
    Default: ""
    AllowedPattern: "([A-Za-z0-9_.-]{3,255})?"
    ConstraintDescription: must be the name of a DynamoDB table, and not its ARN
  ExistingSealingSecretArn:
    Type: String
    Description: With a deleted stack's table, that stack's sealing secret.
    Default: ""
    MaxLength: 200
    # The role's policy names this ARN, and would not match the secret without the last six characters.
    AllowedPattern: "(arn:aws[a-z-]*:secretsmanager:[a-z]{2,4}(-[a-z]{1,10}){1,2}-[0-9]{1,2}:[0-9]{12}:secret:[A-Za-z0-9/_+=.@-]+-[A-Za-z0-9]{6})?"
    ConstraintDescription: must be the whole ARN of a Secrets Manager secret, as the output SealingSecretArn gives it
  # A new account runs 10 invocations at once and can reserve none. These two and the sweep leave 3 for webhooks and the API.
  UrgentWorkers:
    Type: Number
    Description: How many invocations may work on pushes and commands at once.
    Default: 4
    MinValue: 2
    MaxValue: 1000
  ScheduledWorkers:
    Type: Number
    Description: How many invocations may work on drift checks and retries at once.
    Default: 2
    MinValue: 2
    MaxValue: 1000

Rules:
  SubnetsNeedSecurityGroups:
    Assertions:
      - AssertDescription: Give both SubnetIds and SecurityGroupIds, or neither.
        Assert: !Or
          - !And [!Equals [!Ref SubnetIds, ""], !Equals [!Ref SecurityGroupIds, ""]]
          - !And [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]
  DomainNeedsCertificate:
    Assertions:
      - AssertDescription: Give both DomainName and CertificateArn, or neither.
        Assert: !Or
          - !And [!Equals [!Ref DomainName, ""], !Equals [!Ref CertificateArn, ""]]
          - !And [!Not [!Equals [!Ref DomainName, ""]], !Not [!Equals [!Ref CertificateArn, ""]]]
  HostedZoneNeedsDomain:
    Assertions:
      - AssertDescription: HostedZoneId needs DomainName.
        Assert: !Or [!Equals [!Ref HostedZoneId, ""], !Not [!Equals [!Ref DomainName, ""]]]

Conditions:
  HasDefaultCluster: !Not [!Equals [!Ref ClusterName, ""]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  HasKmsKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasDomain: !And [!Not [!Equals [!Ref DomainName, ""]], !Not [!Equals [!Ref CertificateArn, ""]]]
  HasDomainRecord: !And [!Not [!Equals [!Ref DomainName, ""]], !Not [!Equals [!Ref CertificateArn, ""]], !Not [!Equals [!Ref HostedZoneId, ""]]]
  HasDashboard: !Equals [!Ref EnableCloudWatchDashboard, "true"]
  InVpc: !And [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]
  NewTable: !Equals [!Ref ExistingTable, ""]
  NewSealingSecret: !Equals [!Ref ExistingSealingSecretArn, ""]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  HasOtherRoles: !Not [!Equals [!Ref OtherRoleArns, ""]]
  HasOtherSecrets: !Not [!Equals [!Ref OtherSecretArns, ""]]
  HasSopsKeys: !Not [!Equals [!Ref SopsKeyArns, ""]]
  HasSnsTopics: !Not [!Equals [!Ref SnsTopicArns, ""]]
  HasEventBuses: !Not [!Equals [!Ref EventBusArns, ""]]
  HasPluginLayer: !Not [!Equals [!Ref PluginLayerArn, ""]]
  HasPlugins: !Or [!Equals [!Ref EnablePlugins, "true"], !Not [!Equals [!Ref PluginLayerArn, ""]]]

Globals:
  Function:
    Runtime: provided.al2023
    Handler: bootstrap
    Architectures: [!Ref Architecture]
    # One whole vCPU, since someone waits for all but the sweep.
    MemorySize: 1769
    Environment:
      Variables:
        CORACLE_STACK_NAME: !Ref AWS::StackName
        CORACLE_TABLE: !If [NewTable, !Ref Table, !Ref ExistingTable]
        CORACLE_URGENT_QUEUE: !Ref UrgentQueue
        CORACLE_SCHEDULED_QUEUE: !Ref ScheduledQueue
        CORACLE_NAMESPACE: !Ref ControlNamespace
        CORACLE_SYNC_TIMEOUT: !Ref SyncTimeout
        CORACLE_DRIFT_INTERVAL: !Ref DriftInterval
        # Absent on AWS, and declared so that sam local can set it. The SDK would take an empty one for an address.
        AWS_ENDPOINT_URL: !Ref AWS::NoValue

Resources:
  # The inventories here are the only record of what may be pruned, so the table outlasts the stack.
  Table:
    Type: AWS::DynamoDB::Table
    Condition: NewTable
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: dueShard, AttributeType: S}
        - {AttributeName: dueAt, AttributeType: "N"}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: due
          KeySchema:
            - {AttributeName: dueShard, KeyType: HASH}
            - {AttributeName: dueAt, KeyType: RANGE}
          Projection:
            ProjectionType: INCLUDE
            NonKeyAttributes: [subject]
      TimeToLiveSpecification:
        AttributeName: ttl
        Enabled: true
      PointInTimeRecoverySpecification:
        PointInTimeRecoveryEnabled: true
      SSESpecification: !If
        - HasKmsKey
        - {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}
        - !Ref AWS::NoValue

  # Standard queues, since FIFO ones cannot delay a single message. Visibility is six times reconcile's timeout.
  UrgentQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: !If [HasKmsKey, false, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      VisibilityTimeout: 720
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 5

  ScheduledQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: !If [HasKmsKey, false, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      VisibilityTimeout: 720
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 5

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: !If [HasKmsKey, false, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      MessageRetentionPeriod: 1209600

  # Most pushes are images that no app follows, so they go to the scheduled queue, where they delay no command.
  # The pattern names no account or region, so it also matches the events that others forward to this bus.
  EcrPushRule:
    Type: AWS::Events::Rule
    # An earlier release's function would not understand the message.
    DependsOn: ReconcileFunction
    Properties:
      Description: Tells Coracle of each push or replication to ECR.
      EventPattern:
        source: [aws.ecr]
        detail-type: [ECR Image Action, ECR Replication Action]
        detail:
          action-type: [PUSH, REPLICATE]
          result: [SUCCESS]
      Targets:
        - Id: ScheduledQueue
          Arn: !GetAtt ScheduledQueue.Arn
          InputTransformer:
            InputPathsMap: {account: $.account, region: $.region, name: $.detail.repository-name}
            InputTemplate: '{"ecrPushed":{"account":"<account>","region":"<region>","name":"<name>"}}'

  EcrPushQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref ScheduledQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt ScheduledQueue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: !GetAtt EcrPushRule.Arn

  WebhookSecret:
    Type: AWS::SecretsManager::Secret
    Properties:
      Description: The secret that GitHub and GitLab webhooks must carry.
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      GenerateSecretString:
        PasswordLength: 48
        ExcludePunctuation: true

  # What is sealed in the table is lost without this, so it stays as long as the table does.
  # Any change to GenerateSecretString would generate a new key.
  SealingSecret:
    Type: AWS::SecretsManager::Secret
    Condition: NewSealingSecret
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: The key that opens Coracle's snapshots and credentials. Run coracle doctor before you rotate it.
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      GenerateSecretString:
        PasswordLength: 64
        ExcludePunctuation: true

  # What all four functions need of the key: to write logs, to use the queues, and to start with their variables.
  KmsKeyUsePolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasKmsKey
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [kms:Decrypt, kms:GenerateDataKey]
            Resource: !Ref KmsKeyArn
            Condition: {StringLike: {"kms:ViaService": ["logs.*.amazonaws.com", "sqs.*.amazonaws.com"]}}
          - Effect: Allow
            Action: kms:Decrypt
            Resource: !Ref KmsKeyArn
            Condition:
              StringLike:
                kms:EncryptionContext:aws:lambda:FunctionArn: !Sub arn:*:lambda:*:${AWS::AccountId}:function:*

  HttpApi:
    Type: AWS::Serverless::HttpApi
    Properties:
      StageName: $default
      Auth:
        EnableIamAuthorizer: true
        DefaultAuthorizer: AWS_IAM
      # This is the limit of POST /api/webhook. A push that is turned away is found by the next drift check.
      DefaultRouteSettings: {ThrottlingRateLimit: 10, ThrottlingBurstLimit: 50}
      # Name only routes that the first release had. CloudFormation fails to remove a route that has a setting, so a
      # failed upgrade could not roll back.
      RouteSettings:
        ANY /api/v1/{proxy+}: {ThrottlingRateLimit: 50, ThrottlingBurstLimit: 25}
        POST /webhooks/github: {ThrottlingRateLimit: 10, ThrottlingBurstLimit: 50}
        POST /webhooks/gitlab: {ThrottlingRateLimit: 10, ThrottlingBurstLimit: 50}
        GET /healthz: {ThrottlingRateLimit: 1, ThrottlingBurstLimit: 2}

  Domain:
    Type: AWS::ApiGatewayV2::DomainName
    Condition: HasDomain
    Properties:
      DomainName: !Ref DomainName
      DomainNameConfigurations:
        - {CertificateArn: !Ref CertificateArn, EndpointType: REGIONAL, SecurityPolicy: TLS_1_2}

  # With no base path, a request has the same path on both addresses, so the callers' policies hold for both.
  DomainMapping:
    Type: AWS::ApiGatewayV2::ApiMapping
    Condition: HasDomain
    Properties:
      DomainName: !Ref Domain
      ApiId: !Ref HttpApi
      Stage: !Ref HttpApi.Stage

  DomainRecord:
    Type: AWS::Route53::RecordSet
    Condition: HasDomainRecord
    Properties:
      HostedZoneId: !Ref HostedZoneId
      Name: !Ref DomainName
      Type: A
      AliasTarget:
        DNSName: !GetAtt Domain.RegionalDomainName
        HostedZoneId: !GetAtt Domain.RegionalHostedZoneId

  WebhookFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
      ContextPath: infra
      WorkingDirectory: .
    Properties:
      Description: Verifies a push or a pull request event, and says which repository it is about.
      CodeUri: functions/webhook
      Role: !GetAtt WebhookRole.Arn
      KmsKeyArn: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      LoggingConfig:
        LogGroup: !Ref WebhookLogs
      Timeout: 10
      Environment:
        Variables:
          CORACLE_WEBHOOK_SECRET_ID: !Ref WebhookSecret
          CORACLE_HOST_ALIASES: !Ref HostAliases
      Events:
        GitHub:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: POST
            Path: /webhooks/github
            Auth: {Authorizer: NONE}
        GitLab:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: POST
            Path: /webhooks/gitlab
            Auth: {Authorizer: NONE}
        # This is Argo CD's path, so that a webhook made for it needs only a new host name.
        AnyProvider:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: POST
            Path: /api/webhook
            Auth: {Authorizer: NONE}

  WebhookRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns: !If [HasKmsKey, [!Ref KmsKeyUsePolicy], !Ref AWS::NoValue]
      Policies:
        - PolicyName: webhook
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt WebhookLogs.Arn
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Ref WebhookSecret
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt UrgentQueue.Arn
              - !If
                - HasKmsKey
                - Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Ref KmsKeyArn
                  Condition: {StringLike: {"kms:ViaService": "secretsmanager.*.amazonaws.com"}}
                - !Ref AWS::NoValue

  WebhookLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  SweepFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
      ContextPath: infra
      WorkingDirectory: .
    Properties:
      Description: Wakes whatever is due.
      CodeUri: functions/sweep
      Role: !GetAtt SweepRole.Arn
      KmsKeyArn: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      LoggingConfig:
        LogGroup: !Ref SweepLogs
      Timeout: 50
      MemorySize: 256
      # The next minute's run finds whatever this one missed.
      EventInvokeConfig:
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 60
      Events:
        EachMinute:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)

  SweepRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns: !If [HasKmsKey, [!Ref KmsKeyUsePolicy], !Ref AWS::NoValue]
      Policies:
        - PolicyName: sweep
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt SweepLogs.Arn
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !Sub
                  - arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Name}/index/due
                  - Name: !If [NewTable, !Ref Table, !Ref ExistingTable]
              - Effect: Allow
                Action: dynamodb:GetItem
                Resource: !Sub
                  - arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Name}
                  - Name: !If [NewTable, !Ref Table, !Ref ExistingTable]
                Condition:
                  ForAllValues:StringEquals:
                    dynamodb:LeadingKeys: ["state#self-check"]
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt ScheduledQueue.Arn
              - !If
                - HasKmsKey
                - Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Ref KmsKeyArn
                  Condition: {StringLike: {"kms:ViaService": "dynamodb.*.amazonaws.com"}}
                - !Ref AWS::NoValue

  SweepLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  ReconcileFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
      ContextPath: infra
      WorkingDirectory: .
    Properties:
      Description: Advances a repository, a cluster or an app by one step.
      CodeUri: functions/reconcile
      Role: !GetAtt ReconcileRole.Arn
      KmsKeyArn: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      LoggingConfig:
        LogGroup: !Ref ReconcileLogs
      Timeout: 120
      # Room for the Git cache, and for a whole batch's fetches and renders at their limits.
      EphemeralStorage: {Size: 4096}
      Layers: [!Ref RenderersLayer]
      VpcConfig: !If
        - InVpc
        - {SubnetIds: !Split [",", !Ref SubnetIds], SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]}
        - !Ref AWS::NoValue
      # A long sync is a chain of wake-ups, which Lambda would cut at about 16. Its deadline ends it instead.
      RecursiveLoop: Allow
      Environment:
        Variables:
          CORACLE_SEALING_SECRET_ID: !If [NewSealingSecret, !Ref SealingSecret, !Ref ExistingSealingSecretArn]
          CORACLE_WEBHOOK_SECRET_ID: !Ref WebhookSecret
          CORACLE_CLUSTER_NAME: !Ref ClusterName
          SOPS_AGE_KEY: !Ref SopsAgeKeyArn
          # glibc keeps freed memory for each thread, so large renders would add up although they run one at a time.
          MALLOC_ARENA_MAX: "1"
          # The other functions are outside the VPC, and call only AWS.
          HTTPS_PROXY: !Ref ProxyUrl
          HTTP_PROXY: !Ref ProxyUrl
          NO_PROXY: !Ref NoProxy
          CORACLE_PLUGIN_INVOKE_URL: !If
            - HasPlugins
            - !Sub https://lambda.${AWS::Region}.${AWS::URLSuffix}/2015-03-31/functions/${PluginFunction}/invocations
            - !Ref AWS::NoValue
          CORACLE_PLUGIN_BUCKET_URL: !If
            - HasPlugins
            - !Sub https://${PluginBucket}.s3.${AWS::Region}.${AWS::URLSuffix}
            - !Ref AWS::NoValue
      Events:
        Urgent:
          Type: SQS
          Properties:
            Queue: !GetAtt UrgentQueue.Arn
            ScalingConfig: {MaximumConcurrency: !Ref UrgentWorkers}
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
        Scheduled:
          Type: SQS
          Properties:
            Queue: !GetAtt ScheduledQueue.Arn
            ScalingConfig: {MaximumConcurrency: !Ref ScheduledWorkers}
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]

  ReconcileRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns: !If [HasKmsKey, [!Ref KmsKeyUsePolicy], !Ref AWS::NoValue]
      Policies:
        - PolicyName: reconcile
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ReconcileLogs.Arn
              - Effect: Allow
                Action:
                  - dynamodb:BatchGetItem
                  - dynamodb:ConditionCheckItem
                  - dynamodb:DeleteItem
                  - dynamodb:GetItem
                  - dynamodb:PutItem
                  - dynamodb:Query
                  - dynamodb:UpdateItem
                Resource: !Sub
                  - arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Name}
                  - Name: !If [NewTable, !Ref Table, !Ref ExistingTable]
              - Effect: Allow
                Action: [sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage, sqs:SendMessage]
                Resource: [!GetAtt UrgentQueue.Arn, !GetAtt ScheduledQueue.Arn]
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !If [NewSealingSecret, !Ref SealingSecret, !Ref ExistingSealingSecretArn]
                  - !Ref WebhookSecret
                  - !Sub arn:${AWS::Partition}:secretsmanager:*:${AWS::AccountId}:secret:coracle/*
              # A secret may have a customer managed key, and one in another account must. A queued message keeps its
              # key when KmsKeyArn changes. This opens only what the role may read, and only if the key's policy agrees.
              - Effect: Allow
                Action: kms:Decrypt
                Resource: !Sub arn:${AWS::Partition}:kms:*:*:key/*
                Condition: {StringLike: {"kms:ViaService": ["secretsmanager.*.amazonaws.com", "sqs.*.amazonaws.com"]}}
              - Effect: Allow
                Action: eks:DescribeCluster
                Resource: !Sub arn:${AWS::Partition}:eks:*:${AWS::AccountId}:cluster/*
              - Effect: Allow
                Action: sts:AssumeRole
                Resource: !Sub arn:${AWS::Partition}:iam::*:role/coracle/*
              - Effect: Allow
                Action: ecr:GetAuthorizationToken
                Resource: "*"
              # Another account's repository must admit the role in its own policy too.
              - Effect: Allow
                Action: [ecr:BatchGetImage, ecr:GetDownloadUrlForLayer, ecr:ListImages]
                Resource: !Sub arn:${AWS::Partition}:ecr:*:*:repository/*
              # The first pull through a pull-through cache rule creates the repository, and imports the chart.
              - Effect: Allow
                Action: [ecr:BatchImportUpstreamImage, ecr:CreateRepository]
                Resource: !Sub arn:${AWS::Partition}:ecr:*:*:repository/*
              # A repository creation template may tag that repository, and no registry policy can allow this.
              - Effect: Allow
                Action: ecr:TagResource
                Resource: !Sub arn:${AWS::Partition}:ecr:*:${AWS::AccountId}:repository/*
              - !If
                - HasSopsKeys
                - {Effect: Allow, Action: "kms:Decrypt", Resource: !Split [",", !Ref SopsKeyArns]}
                - !Ref AWS::NoValue
              - !If
                - HasSnsTopics
                - {Effect: Allow, Action: "sns:Publish", Resource: !Split [",", !Ref SnsTopicArns]}
                - !Ref AWS::NoValue
              # To publish to an encrypted topic. Another account's key cannot grant this by its own policy alone.
              - !If
                - HasSnsTopics
                - Effect: Allow
                  Action: [kms:Decrypt, kms:GenerateDataKey]
                  Resource: !Sub arn:${AWS::Partition}:kms:*:*:key/*
                  Condition: {StringLike: {"kms:ViaService": "sns.*.amazonaws.com"}}
                - !Ref AWS::NoValue
              - !If
                - HasEventBuses
                - {Effect: Allow, Action: "events:PutEvents", Resource: !Split [",", !Ref EventBusArns]}
                - !Ref AWS::NoValue
              - !If
                - HasOtherRoles
                - {Effect: Allow, Action: "sts:AssumeRole", Resource: !Split [",", !Ref OtherRoleArns]}
                - !Ref AWS::NoValue
              - !If
                - HasOtherSecrets
                - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Split [",", !Ref OtherSecretArns]}
                - !Ref AWS::NoValue
              - !If
                - HasPlugins
                - {Effect: Allow, Action: "lambda:InvokeFunction", Resource: !GetAtt PluginFunction.Arn}
                - !Ref AWS::NoValue
              - !If
                - HasPlugins
                - Effect: Allow
                  Action: [s3:DeleteObject, s3:GetObject, s3:PutObject]
                  Resource: !Sub arn:${AWS::Partition}:s3:::${PluginBucket}/*
                - !Ref AWS::NoValue
              # Lambda itself makes the function's network interfaces. The function's own code may not.
              - !If
                - InVpc
                - Effect: Allow
                  Action:
                    - ec2:AssignPrivateIpAddresses
                    - ec2:CreateNetworkInterface
                    - ec2:DeleteNetworkInterface
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSubnets
                    - ec2:UnassignPrivateIpAddresses
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - InVpc
                - Effect: Deny
                  Action:
                    - ec2:AssignPrivateIpAddresses
                    - ec2:CreateNetworkInterface
                    - ec2:DeleteNetworkInterface
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSubnets
                    - ec2:UnassignPrivateIpAddresses
                  Resource: "*"
                  Condition:
                    ArnLike:
                      lambda:SourceFunctionArn: !Sub arn:${AWS::Partition}:lambda:*:${AWS::AccountId}:function:*
                - !Ref AWS::NoValue
              - !If
                - HasKmsKey
                - Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Ref KmsKeyArn
                  Condition: {StringLike: {"kms:ViaService": "dynamodb.*.amazonaws.com"}}
                - !Ref AWS::NoValue
              - !If
                - HasKmsKey
                - !If
                  - HasPlugins
                  - Effect: Allow
                    Action: [kms:Decrypt, kms:GenerateDataKey]
                    Resource: !Ref KmsKeyArn
                    Condition: {StringLike: {"kms:ViaService": "s3.*.amazonaws.com"}}
                  - !Ref AWS::NoValue
                - !Ref AWS::NoValue

  ReconcileLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  # Outside the VPC, since joining one takes permissions, and a plugin has no business with the clusters.
  # It has no KmsKeyArn, since its role may not use the key. Its variables are only names and durations.
  PluginFunction:
    Type: AWS::Serverless::Function
    Condition: HasPlugins
    Metadata:
      BuildMethod: makefile
      ContextPath: infra
      WorkingDirectory: .
    Properties:
      Description: Runs a plugin's commands on a copy of a repository.
      CodeUri: functions/plugin
      Role: !GetAtt PluginRole.Arn
      Timeout: 110
      EphemeralStorage: {Size: 2048}
      Layers: [!Ref RenderersLayer, !If [HasPluginLayer, !Ref PluginLayerArn, !Ref AWS::NoValue]]

  # A plugin can take this role, so it has no policy. It cannot even write logs, where its output would be unscrubbed.
  PluginRole:
    Type: AWS::IAM::Role
    Condition: HasPlugins
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole

  # Holds a repository and a plugin's output for the seconds that one run takes.
  PluginBucket:
    Type: AWS::S3::Bucket
    Condition: HasPlugins
    Properties:
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      BucketEncryption: !If
        - HasKmsKey
        - ServerSideEncryptionConfiguration:
            - BucketKeyEnabled: true
              ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}
        - !Ref AWS::NoValue
      LifecycleConfiguration:
        Rules:
          - {Status: Enabled, ExpirationInDays: 1}

  RenderersLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: x86_64
      WorkingDirectory: .
    Properties:
      Description: helm, helm3, kustomize and sops.
      ContentUri: infra
      CompatibleRuntimes: [provided.al2023]
      CompatibleArchitectures: [!Ref Architecture]
      RetentionPolicy: Delete

  # No narrower access policy covers namespaces and CRDs.
  ClusterAccess:
    Type: AWS::EKS::AccessEntry
    Condition: HasDefaultCluster
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt ReconcileRole.Arn
      AccessPolicies:
        - PolicyArn: !Sub arn:${AWS::Partition}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy
          AccessScope: {Type: cluster}

  ApiFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
      ContextPath: infra
      WorkingDirectory: .
    Properties:
      Description: Serves state, and records requests.
      CodeUri: functions/api
      Role: !GetAtt ApiRole.Arn
      KmsKeyArn: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      LoggingConfig:
        LogGroup: !Ref ApiLogs
      Timeout: 29
      Environment:
        Variables:
          CORACLE_DEAD_LETTER_QUEUE: !Ref DeadLetterQueue
          CORACLE_CLUSTER_NAME: !Ref ClusterName
      Events:
        Health:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: GET
            Path: /healthz
            Auth: {Authorizer: NONE}
        Api:
          Type: HttpApi
          Properties:
            ApiId: !Ref HttpApi
            Method: ANY
            Path: /api/v1/{proxy+}
            Auth: {Authorizer: AWS_IAM}

  ApiRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns: !If [HasKmsKey, [!Ref KmsKeyUsePolicy], !Ref AWS::NoValue]
      Policies:
        - PolicyName: api
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ApiLogs.Arn
              - Effect: Allow
                Action:
                  - dynamodb:BatchGetItem
                  - dynamodb:DeleteItem
                  - dynamodb:GetItem
                  - dynamodb:PutItem
                  - dynamodb:Query
                  - dynamodb:UpdateItem
                Resource: !Sub
                  - arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Name}
                  - Name: !If [NewTable, !Ref Table, !Ref ExistingTable]
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt UrgentQueue.Arn
              # For `coracle doctor`, which counts them and reads none.
              - Effect: Allow
                Action: sqs:GetQueueAttributes
                Resource: !GetAtt DeadLetterQueue.Arn
              - !If
                - HasKmsKey
                - Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Ref KmsKeyArn
                  Condition: {StringLike: {"kms:ViaService": "dynamodb.*.amazonaws.com"}}
                - !Ref AWS::NoValue

  ApiLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  # IAM does not delete a policy that is attached to a role, so these three outlast the stack. Never change their
  # descriptions: CloudFormation would replace the policy, and the roles would keep the old one.
  ViewerPolicy:
    Type: AWS::IAM::ManagedPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: Reads what Coracle knows, and asks it to look again.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "cloudformation:DescribeStacks", Resource: !Ref "AWS::StackId"}
          - Effect: Allow
            Action: execute-api:Invoke
            Resource: !Split
              - " "
              - !Sub
                - >-
                  ${Stage}/GET/api/v1/*
                  ${Stage}/POST/api/v1/applications/*/refresh
                  ${Stage}/POST/api/v1/applications/*/current-manifests
                  ${Stage}/POST/api/v1/applications/*/tree
                  ${Stage}/POST/api/v1/applications/*/ancestry
                  ${Stage}/POST/api/v1/doctor
                - Stage: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${HttpApi}/$default
          # A * spans slashes, and API Gateway cuts a path at %3F, so x/sync%3F/refresh would otherwise pass.
          - Effect: Deny
            Action: execute-api:Invoke
            Resource:
              - !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${HttpApi}/$default/POST/api/v1/applications/*/*/*
              - !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${HttpApi}/$default/POST/api/v1/applications/*%*

  DeployerPolicy:
    Type: AWS::IAM::ManagedPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: Also syncs, rolls back, pauses, terminates and restarts, reads logs, and renders other revisions.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "cloudformation:DescribeStacks", Resource: !Ref "AWS::StackId"}
          - Effect: Allow
            Action: execute-api:Invoke
            Resource: !Split
              - " "
              - !Sub
                - >-
                  ${Stage}/GET/api/v1/*
                  ${Stage}/POST/api/v1/applications/*/refresh
                  ${Stage}/POST/api/v1/applications/*/current-manifests
                  ${Stage}/POST/api/v1/applications/*/tree
                  ${Stage}/POST/api/v1/applications/*/ancestry
                  ${Stage}/POST/api/v1/doctor
                  ${Stage}/POST/api/v1/applications/*/diff
                  ${Stage}/POST/api/v1/applications/*/manifests
                  ${Stage}/POST/api/v1/applications/*/pause
                  ${Stage}/POST/api/v1/applications/*/resume
                  ${Stage}/POST/api/v1/applications/*/sync
                  ${Stage}/POST/api/v1/applications/*/terminate-op
                  ${Stage}/POST/api/v1/previews/repeat
                  ${Stage}/POST/api/v1/applications/*/logs
                  ${Stage}/POST/api/v1/applications/*/restart
                - Stage: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${HttpApi}/$default
          - Effect: Deny
            Action: execute-api:Invoke
            Resource:
              - !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${HttpApi}/$default/POST/api/v1/applications/*/*/*
              - !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${HttpApi}/$default/POST/api/v1/applications/*%*

  AdministratorPolicy:
    Type: AWS::IAM::ManagedPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: Also changes and deletes definitions, and so can run anything in any cluster.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "cloudformation:DescribeStacks", Resource: !Ref "AWS::StackId"}
          # For `coracle repo add --webhook`.
          - {Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Ref WebhookSecret}
          - !If
            - HasKmsKey
            - Effect: Allow
              Action: kms:Decrypt
              Resource: !Ref KmsKeyArn
              Condition:
                StringLike:
                  kms:ViaService: secretsmanager.*.amazonaws.com
                  kms:EncryptionContext:SecretARN: !Ref WebhookSecret
            - !Ref AWS::NoValue
          - Effect: Allow
            Action: execute-api:Invoke
            Resource:
              - !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${HttpApi}/$default/*/api/v1/*

  AlarmTopic:
    Type: AWS::SNS::Topic
    Properties:
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties:
      TopicArn: !Ref AlarmTopic
      Protocol: email
      Endpoint: !Ref AlarmEmail

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A wake-up failed five times. The reconcile function's log names its subject and the cause.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # A message whose first delivery fails can be 960 seconds old: a delay of 120, 720 of visibility, and a run of 120.
  # An idle queue has no data. SelfCheckSilentAlarm is the one that takes silence for a failure.
  UrgentQueueStalledAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A push or a command has waited for 17 minutes. Check the queue's trigger, and the throttles of the reconcile function.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt UrgentQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1020
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ScheduledQueueStalledAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Scheduled work has waited for 17 minutes. Check the queue's trigger, and the throttles of the reconcile function.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt ScheduledQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1020
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # The sweep queues the self-check, and reconcile runs it. Each one ends by counting the Unknown apps.
  SelfCheckSilentAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No self-check has finished for 10 minutes, so scheduled work has stopped. Run coracle doctor.
      Namespace: Coracle
      MetricName: UnknownApps
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}]
      Statistic: SampleCount
      Period: 60
      EvaluationPeriods: 10
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  FunctionErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Coracle's functions have kept failing for 10 minutes. Search their logs for the level ERROR.
      Metrics:
        - {Id: total, Expression: "SUM(METRICS())", Label: Errors}
        # Each metric is billed. This one counts the crashes, time-outs and throttles of both webhook and api.
        - Id: answers
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/ApiGateway, MetricName: 5xx, Dimensions: [{Name: ApiId, Value: !Ref HttpApi}]}
            Stat: Sum
            Period: 300
        - Id: reconcile
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref ReconcileFunction}]}
            Stat: Sum
            Period: 300
        # Lambda does not count a failed step of a batch as an error.
        - Id: handled
          ReturnData: false
          MetricStat:
            Metric: {Namespace: Coracle, MetricName: Errors, Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}]}
            Stat: Sum
            Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  UnknownAppsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Apps have been Unknown for 15 minutes. Run coracle app list.
      Namespace: Coracle
      MetricName: UnknownApps
      Dimensions: [{Name: Stack, Value: !Ref "AWS::StackName"}]
      Statistic: Minimum
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # Lambda's own metric is free. A sweep that runs and fails shows in FunctionErrorsAlarm and SelfCheckSilentAlarm.
  SweepStoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No sweep has run for 10 minutes, so drift is not checked and abandoned work is not resumed.
      Namespace: AWS/Lambda
      MetricName: Invocations
      Dimensions: [{Name: FunctionName, Value: !Ref SweepFunction}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 10
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  CloudWatchDashboard:
    Type: AWS::CloudWatch::Dashboard
    Condition: HasDashboard
    Properties:
      # The JSON has few spaces, since CloudFormation takes a template of at most 51,200 bytes.
      DashboardBody: !Sub |
        {"widgets":[
        {"type":"alarm","width":24,"height":3,"properties":{"title":"Alarms","alarms":[
          "${SelfCheckSilentAlarm.Arn}","${SweepStoppedAlarm.Arn}","${UrgentQueueStalledAlarm.Arn}",
          "${ScheduledQueueStalledAlarm.Arn}","${DeadLettersAlarm.Arn}","${FunctionErrorsAlarm.Arn}","${UnknownAppsAlarm.Arn}"]}},
        {"type":"metric","width":8,"properties":{"title":"Unknown apps","region":"${AWS::Region}","stat":"Maximum","metrics":[
          ["Coracle","UnknownApps","Stack","${AWS::StackName}"]]}},
        {"type":"metric","width":8,"properties":{"title":"Failures","region":"${AWS::Region}","stat":"Sum","metrics":[
          ["Coracle","FailedOperations","Stack","${AWS::StackName}"],
          ["Coracle","Errors","Stack","${AWS::StackName}"]]}},
        {"type":"metric","width":8,"properties":{"title":"HTTP requests","region":"${AWS::Region}","stat":"Sum","metrics":[
          ["AWS/ApiGateway","Count","ApiId","${HttpApi}"],[".","4xx",".","."],[".","5xx",".","."]]}},
        {"type":"metric","width":8,"properties":{"title":"Oldest message","region":"${AWS::Region}","stat":"Maximum","metrics":[
          ["AWS/SQS","ApproximateAgeOfOldestMessage","QueueName","${UrgentQueue.QueueName}"],
          ["...","${ScheduledQueue.QueueName}"]]}},
        {"type":"metric","width":8,"properties":{"title":"Waiting messages","region":"${AWS::Region}","stat":"Maximum","metrics":[
          ["AWS/SQS","ApproximateNumberOfMessagesVisible","QueueName","${UrgentQueue.QueueName}"],
          ["...","${ScheduledQueue.QueueName}"],["...","${DeadLetterQueue.QueueName}"]]}},
        {"type":"metric","width":8,"properties":{"title":"Messages sent","region":"${AWS::Region}","stat":"Sum","metrics":[
          ["AWS/SQS","NumberOfMessagesSent","QueueName","${UrgentQueue.QueueName}"],
          ["...","${ScheduledQueue.QueueName}"]]}},
        {"type":"metric","width":8,"properties":{"title":"Duration","region":"${AWS::Region}","stat":"p95","metrics":[
          ["AWS/Lambda","Duration","FunctionName","${ReconcileFunction}"],
          ["...","${ApiFunction}"],["...","${WebhookFunction}"],["...","${SweepFunction}"]]}},
        {"type":"metric","width":8,"properties":{"title":"Crashes and time-outs","region":"${AWS::Region}","stat":"Sum","metrics":[
          ["AWS/Lambda","Errors","FunctionName","${ReconcileFunction}"],
          ["...","${ApiFunction}"],["...","${WebhookFunction}"],["...","${SweepFunction}"]]}},
        {"type":"metric","width":8,"properties":{"title":"Throttles","region":"${AWS::Region}","stat":"Sum","metrics":[
          ["AWS/Lambda","Throttles","FunctionName","${ReconcileFunction}"],
          ["...","${ApiFunction}"],["...","${WebhookFunction}"],["...","${SweepFunction}"]]}}
        ]}

Outputs:
  # This is never the custom domain, so that the CLI works before the domain's DNS record does.
  ServerUrl:
    Description: The value of CORACLE_SERVER.
    Value: !GetAtt HttpApi.ApiEndpoint
  DomainUrl:
    Condition: HasDomain
    Description: Another value for CORACLE_SERVER, which needs CORACLE_SERVER_REGION too.
    Value: !Sub https://${DomainName}
  DomainTarget:
    Condition: HasDomain
    Description: What the DNS record of DomainName must point to.
    Value: !GetAtt Domain.RegionalDomainName
  GitHubWebhookUrl:
    Value: !If [HasDomain, !Sub "https://${DomainName}/webhooks/github", !Sub "${HttpApi.ApiEndpoint}/webhooks/github"]
  GitLabWebhookUrl:
    Value: !If [HasDomain, !Sub "https://${DomainName}/webhooks/gitlab", !Sub "${HttpApi.ApiEndpoint}/webhooks/gitlab"]
  WebhookUrl:
    Description: Takes webhooks from any supported Git provider.
    Value: !If [HasDomain, !Sub "https://${DomainName}/api/webhook", !Sub "${HttpApi.ApiEndpoint}/api/webhook"]
  WebhookSecretArn:
    Description: Holds the secret to give your Git provider.
    Value: !Ref WebhookSecret
  ApiArn:
    Description: Every route of the API, for a policy of your own.
    Value: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${HttpApi}/$default/*/api/v1/*
  ReconcileRoleArn:
    Description: The role to admit to each further cluster.
    Value: !GetAtt ReconcileRole.Arn
  TableName:
    Value: !If [NewTable, !Ref Table, !Ref ExistingTable]
  DeadLetterQueueUrl:
    Value: !Ref DeadLetterQueue
  SealingSecretArn:
    Description: Kept, with the table, when the stack is deleted.
    Value: !If [NewSealingSecret, !Ref SealingSecret, !Ref ExistingSealingSecretArn]
  ViewerPolicyArn:
    Value: !Ref ViewerPolicy
  DeployerPolicyArn:
    Value: !Ref DeployerPolicy
  AdministratorPolicyArn:
    Value: !Ref AdministratorPolicy
  AlarmTopicArn:
    Value: !Ref AlarmTopic
  CloudWatchDashboardName:
    Condition: HasDashboard
    Value: !Ref CloudWatchDashboard
