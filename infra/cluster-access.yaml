AWSTemplateFormatVersion: "2010-09-09"
Description: Admits Coracle to one EKS cluster. Deploy it in that cluster's account and region.

Parameters:
  ClusterName:
    Type: String
    Description: An EKS cluster with the authentication mode API or API_AND_CONFIG_MAP.
    AllowedPattern: "[0-9A-Za-z][A-Za-z0-9_-]{0,99}"
  ReconcileRoleArn:
    Type: String
    Description: The output ReconcileRoleArn of Coracle's stack.
    AllowedPattern: "arn:aws[a-z-]*:iam::[0-9]{12}:role/[A-Za-z0-9_+=,.@/-]+"
  ExternalId:
    Type: String
    Description: Text of your choice, which Coracle must present to assume the role.
    MinLength: 2
    MaxLength: 1224
    AllowedPattern: "[A-Za-z0-9_+=,.@:/-]+"
  Namespaces:
    Type: String
    Description: The namespaces that Coracle may manage, as name,name. Without any, it administers the whole cluster.
    Default: ""
    AllowedPattern: "([a-z0-9]([a-z0-9-]*[a-z0-9])?(,[a-z0-9]([a-z0-9-]*[a-z0-9])?)*)?"
  PermissionsBoundaryArn:
    Type: String
    Description: A managed policy to set as the role's permissions boundary.
    Default: ""
    AllowedPattern: "(arn:aws[a-z-]*:iam::([0-9]{12}|aws):policy/[^* ]+)?"
    ConstraintDescription: must be the ARN of an IAM policy

Conditions:
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  WholeCluster: !Equals [!Ref Namespaces, ""]

Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      Description: !Sub Coracle signs in to the EKS cluster ${ClusterName} in ${AWS::Region} as this role.
      # Coracle's stack may assume any role under this path.
      Path: /coracle/
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {AWS: !Ref ReconcileRoleArn}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {"sts:ExternalId": !Ref ExternalId}
      Policies:
        - PolicyName: describe
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: eks:DescribeCluster
                Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}

  # Even within namespaces, no narrower access policy covers custom resources.
  AccessEntry:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt Role.Arn
      AccessPolicies:
        - PolicyArn: !Sub arn:${AWS::Partition}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy
          AccessScope: !If
            - WholeCluster
            - {Type: cluster}
            - {Type: namespace, Namespaces: !Split [",", !Ref Namespaces]}

Outputs:
  RoleArn:
    Description: For awsAuthConfig.roleARN in the cluster's Secret.
    Value: !GetAtt Role.Arn
  AddCommand:
    Description: Registers the cluster. Run it where the AWS CLI can describe the cluster.
    Value: !Sub
      - >-
        coracle cluster add ${ClusterName}
        "$(aws eks describe-cluster --region ${AWS::Region} --name ${ClusterName} --query cluster.endpoint --output text)"
        --aws-cluster-name ${ClusterName} --aws-role-arn ${Role.Arn} --aws-external-id=${ExternalId}${Scope}
      - Scope: !If [WholeCluster, "", !Sub " --namespace ${Namespaces}"]
